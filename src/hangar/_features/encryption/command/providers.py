"""The flags that describe a KMS."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from hangar._command.options import Command
from hangar._kms.settings import MAX_CREDENTIAL_BYTES
from hangar._kube.objects import Object, pruned
from hangar._support.errors import BadInput

FORMS = (
    "An address is https://HOST[:PORT], or http:// on loopback. A module's path is absolute. "
    "Vault's names have letters, digits, dots, dashes and underscores."
)
_FLAGS = {
    "address": ("URL", "Vault's address."),
    "key": (
        "NAME",
        "The name of Vault's Transit key, or the label of the PKCS#11 token's AES key.",
    ),
    "mount": ("PATH", "The path of Vault's Transit engine. The default is transit."),
    "namespace": ("PATH", "The Vault namespace."),
    "server-name": ("NAME", "The name in Vault's certificate, if it differs from the address."),
    "app-role-mount": ("PATH", "The path of Vault's AppRole login. The default is approle."),
    "module": ("FILE", "The PKCS#11 library."),
    "token": ("LABEL", "The label of the PKCS#11 token."),
}
_TAKES = {
    "vault": ("address", "key", "mount", "namespace", "server-name", "app-role-mount"),
    "pkcs11": ("module", "token", "key"),
}
_NEEDS = {"vault": ("address", "key"), "pkcs11": _TAKES["pkcs11"]}
_LOGINS = {"vault": [{"token"}, {"role-id", "secret-id"}], "pkcs11": [{"pin"}]}


def _files(_: click.Context, __: click.Parameter, given: Sequence[str]) -> dict[str, Path]:
    pairs = [text.partition("=") for text in given]
    # What was typed is not repeated, as it may be the secret itself.
    if not all(re.fullmatch("[-_a-zA-Z0-9][-._a-zA-Z0-9]*", name) and at for name, _, at in pairs):
        raise click.BadParameter("write NAME=FILE, such as token=vault-token.txt.")
    return {name: Path(path) for name, _, path in pairs}


def credential_option(command: Command) -> Command:
    return click.option(
        "--credential",
        "credentials",
        multiple=True,
        callback=_files,
        metavar="NAME=FILE",
        help="A file with one of the KMS's credentials. Vault takes token, or role-id and "
        "secret-id, and optionally ca.crt. PKCS#11 takes pin.",
    )(command)


def _parameter(flag: str) -> str:
    return f"kms_{flag.replace('-', '_')}"


def provider_options(command: Command) -> Command:
    command = credential_option(command)
    for flag, (metavar, words) in reversed(_FLAGS.items()):
        named = f"--{flag}", _parameter(flag)
        command = click.option(*named, metavar=metavar, help=words)(command)
    return command


def settings_of(provider: str | None, given: dict[str, Any], whole: bool = True) -> Object:
    """As the spec has them."""
    flags = pruned({flag: given[_parameter(flag)] for flag in _FLAGS})
    if stray := [flag for flag in flags if flag not in _TAKES.get(provider or "", ())]:
        fitting = " or ".join(name for name, takes in _TAKES.items() if stray[0] in takes)
        raise click.UsageError(f"--{stray[0]} goes with --provider {fitting}.")
    if whole and (missing := [f for f in _NEEDS.get(provider or "", ()) if f not in flags]):
        raise click.UsageError(f"--provider {provider} needs --{' and --'.join(missing)}.")
    return {re.sub("-(.)", lambda m: m[1].upper(), flag): value for flag, value in flags.items()}


def check_login(provider: str, given: dict[str, Any]) -> None:
    logins = _LOGINS.get(provider, [set()])
    if not any(login <= given.keys() for login in logins):
        ways = (" and ".join(f"--credential {n}=FILE" for n in sorted(one)) for one in logins)
        raise BadInput(f"The provider {provider} needs to log in. Add {', or '.join(ways)}.")


def read(files: dict[str, Path]) -> dict[str, bytes]:
    contents = {}
    for name, path in files.items():
        try:
            with path.open("rb") as file:
                contents[name] = file.read(MAX_CREDENTIAL_BYTES + 1)
        except OSError as error:
            raise BadInput(
                f"The file for the credential {name} cannot be read: {error.strerror}. "
                "Give a file's path, and not the secret itself."
            ) from None
    if sum(map(len, [*contents, *contents.values()])) > MAX_CREDENTIAL_BYTES:
        raise BadInput("The credentials have more than 16 KiB. Check the files.")
    return contents
