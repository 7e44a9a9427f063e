"""hangar kms-plugin."""

import os
from pathlib import Path
from typing import Any

import click
from msgspec import ValidationError

from hangar._features.encryption.command import providers
from hangar._features.encryption.command.relay import relay_options, serve
from hangar._kms import server
from hangar._kms.server import Backend, Credentials
from hangar._kms.settings import Pkcs11, Vault
from hangar._kube.objects import Object
from hangar._support import daemon, logs
from hangar._support.errors import BadInput, HangarError


def _backend(provider: str, settings: Object, files: dict[str, Path]) -> Backend:

    try:
        if provider == "vault":
            from hangar._kms.vault import Transit

            return Transit(Vault.parse(settings), Credentials(files))
        from hangar._kms.hsm import Token

        return Token(Pkcs11.parse(settings), Credentials(files))
    except ImportError:
        raise HangarError("PKCS#11 needs an extra. Install kubehangar[pkcs11].") from None
    except ValidationError as error:
        field = str(error).rpartition("$.")[2].rstrip("`")
        raise BadInput(f"The {field} is not well formed. {providers.FORMS}") from None


@click.command("kms-plugin")
@click.option(
    "--socket",
    required=True,
    metavar="PATH",
    help="The Unix socket to listen on. Only your own user can open it.",
)
@click.option(
    "--provider",
    required=True,
    type=click.Choice(["vault", "pkcs11"]),
    help="The KMS that holds the key.",
)
@providers.provider_options
@relay_options
def kms_plugin(socket: str, provider: str, credentials: dict[str, Path], **given: Any) -> None:
    """Serve KMS v2 to any API server, in the foreground."""
    settings = providers.settings_of(provider, given)
    providers.check_login(provider, credentials)
    providers.read(credentials)
    os.umask(0o077)

    daemon.prepare()
    logs.as_json()
    serve(socket, given, lambda: server.serving(_backend(provider, settings, credentials), socket))
