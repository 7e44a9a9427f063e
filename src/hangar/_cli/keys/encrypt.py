"""hangar encrypt and decrypt."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from hangar._api import names
from hangar._cli import options
from hangar._cli.keys import providers
from hangar._client import output, waiting
from hangar._client.session import Session
from hangar._kube.merge import with_removals
from hangar._kube.objects import (
    SECRET,
    Object,
    beside,
    conditions_of,
    dig,
    encode_data,
    is_deleting,
    is_true,
    key_of,
    owner_reference,
    owners_of,
    pruned,
    secret_data,
)
from hangar._kube.verbs import ApiError
from hangar._support.errors import BadInput, HangarError


def provider_in(spec: Object) -> tuple[str, Object]:
    return next(iter(dig(spec, "provider", {}).items()), ("local", {}))


def _own_secret(session: Session, encryption: Object) -> Object:
    """The one with its credentials, if a command has made it."""
    name = dig(provider_in(encryption.get("spec", {}))[1], "secretRef.name")
    secret = name and session.hub.get(SECRET, beside(encryption, name))
    owners = [owner["uid"] for owner in owners_of(secret or {})]
    return secret if dig(encryption, "metadata.uid") in owners else {}


def own_credentials(session: Session, encryption: Object) -> dict[str, bytes]:
    return secret_data(_own_secret(session, encryption))


def submit(
    session: Session,
    key: str,
    spec: Object,
    credentials: dict[str, bytes] | None = None,
    annotations: Object | None = None,
) -> str:
    """Makes that the spec. Returns the request that the status will answer."""
    hub, request = session.hub, os.urandom(4).hex()
    current, secret_key = hub.get(names.ENCRYPTION, key), f"{key}-kms-{request}"
    if current and is_deleting(current):
        raise BadInput(
            f"Tenant {names.short(key)} is being decrypted. `hangar decrypt` waits for that."
        )
    if credentials:
        # A new Secret, so that no provider is ever tried with another's credentials.
        kind, settings = provider_in(spec)
        reference = {"secretRef": {"name": secret_key.partition("/")[2]}}
        spec = spec | {"provider": {kind: settings | reference}}
    metadata = {"annotations": (annotations or {}) | {names.REQUEST_ANNOTATION: request}}

    def send(dry_run: bool) -> Object:
        if not current:
            resource = names.ENCRYPTION.new(key, metadata, spec=spec)
            return hub.apply(names.ENCRYPTION, resource, dry_run=dry_run)
        changes = {"metadata": metadata, "spec": with_removals(current["spec"], spec)}
        return hub.patch(names.ENCRYPTION, key, changes, dry_run)

    try:
        send(dry_run=True)
    except ApiError as error:
        if not error.is_refusal:
            raise
        # The message would repeat the value, and an address may hold a password.
        fields = [c["field"] for c in error.details.get("causes", []) if "match" in c["message"]]
        cause = (
            f"{fields[0]} is not well formed. {providers.FORMS}" if fields else f"{error.causes}."
        )
        raise BadInput(f"The Encryption is refused: {cause}") from error
    former = _own_secret(session, current)
    if credentials:
        # The tenant's for now, so that it is not left for good if this command gets no further.
        owned = {"ownerReferences": [owner_reference(session.tenant(key))]}
        hub.create(SECRET, SECRET.new(secret_key, owned, data=encode_data(credentials)))
    made = send(dry_run=False)
    if credentials:
        hub.patch(SECRET, secret_key, {"metadata": {"ownerReferences": [owner_reference(made)]}})
    if former and former["metadata"]["name"] != dig(provider_in(spec)[1], "secretRef.name"):
        hub.delete(SECRET, key_of(former))
    return request


def finish(session: Session, key: str, request: str) -> None:
    name = names.short(key)
    if not session.waits:
        return output.say(f"`hangar describe {name}` shows how far it is.")

    def answered(encryption: Object) -> bool:
        return bool(dig(encryption, "status.observedRequest") == request)

    waiting.until(session, names.ENCRYPTION, key, answered)
    try:
        encryption = waiting.until(
            session, names.ENCRYPTION, key, lambda e: is_true(e, names.READY), heed_stalls=True
        )
    except HangarError:
        if dig(session.hub.get(names.ENCRYPTION, key), "status.phase") == "Preflight":
            output.say("These settings stay, and are tried again, until you give others.")
        raise
    writer = next(one for one in encryption["status"]["keys"] if one["role"] == "Write")
    count = writer.get("objects", 0)
    output.say(conditions_of(encryption)[names.ENCRYPTED]["message"])
    return output.say(
        f"Tenant {name} has {count} object{'s' * (count != 1)} under key "
        f"{writer['keyID']} ({writer['provider']})."
    )


def _environment(_: click.Context, __: click.Parameter, given: Sequence[str]) -> dict[str, str]:
    if not all("=" in text[1:] for text in given):
        raise click.BadParameter("write NAME=VALUE.")
    return dict(text.split("=", 1) for text in given)


@click.command()
@options.tenant()
@click.argument("command", nargs=-1, metavar="[-- COMMAND]")
@click.option(
    "--provider",
    type=click.Choice(["local", "vault", "pkcs11", "plugin"]),
    help="By default the present one, or else local.",
)
@providers.provider_options
@click.option(
    "--env", multiple=True, callback=_environment, metavar="NAME=VALUE", help="Of the plugin."
)
@click.option("--image", help="Of the plugin, on a cluster.")
@click.option("--resource", multiple=True, metavar="NAME", help="To encrypt besides secrets.")
@click.option(
    "--drop-resource", multiple=True, metavar="NAME", help="To store as plain text again."
)
@click.option("--schedule", metavar="CRON", help="For new keys, in UTC. '' ends it.")
@options.waiting
def encrypt(
    key: str,
    command: Sequence[str],
    provider: str | None,
    credentials: dict[str, Path],
    **given: Any,
) -> None:
    """Encrypt a tenant's Secrets at rest, or change how.

    With --provider plugin, COMMAND is any KMS v2 plugin. In it, {socket} stands for the socket's
    path, and {files} for the directory of the credentials.
    """
    if bool(command) != (provider == "plugin"):
        raise click.UsageError("--provider plugin and `-- COMMAND` go together.")
    session = options.session()
    session.tenant(key)
    current = session.hub.get(names.ENCRYPTION, key)
    spec = current.get("spec", {})
    kind, held = provider_in(spec)
    settings = providers.settings_of(provider or kind, given, whole=bool(provider))
    settings |= pruned({"command": list(command), "env": given["env"], "image": given["image"]})
    # A credential goes to another server only if it is given again.
    same = provider in (None, kind) and settings.get("address") in (None, held.get("address"))
    kept = {n: v for n, v in held.items() if (same if n == "secretRef" else not provider)}
    kind, held = provider or kind, kept
    if kind == "local" and (settings or credentials):
        raise click.UsageError("A local key takes no --credential, --env or --image.")
    secrets = providers.read(credentials)
    if secrets and (name := dig(held, "secretRef.name")):
        former = secret_data(session.hub.get(SECRET, f"{key.partition('/')[0]}/{name}"))
        if kind == "vault" and secrets.keys() & {"role-id", "secret-id"}:
            former.pop("token", None)  # It would win.
        secrets = former | secrets
    if secrets or "secretRef" not in held:
        providers.check_login(kind, secrets)
    wanted = dict.fromkeys([*spec.get("resources", ["secrets"]), *given["resource"]])
    if not (resources := [name for name in wanted if name not in given["drop_resource"]]):
        raise BadInput(f"That leaves nothing to encrypt. Use `hangar decrypt {names.short(key)}`.")
    spec = spec | {"provider": {kind: held | settings}, "resources": resources}
    if given["schedule"] is not None:
        spec = pruned(spec | {"rotationSchedule": given["schedule"]})
    _check_locally(spec)
    finish(session, key, submit(session, key, spec, secrets))


def _check_locally(spec: Object) -> None:
    from hangar._plan.encryption import resources
    from hangar._plan.schedule import times_around
    from hangar._support import clock
    from hangar._support.errors import Stalled

    try:
        resources.check(spec.get("resources", []))
        if schedule := spec.get("rotationSchedule"):
            times_around(schedule, clock.now())
    except Stalled as refusal:
        raise BadInput(str(refusal)) from refusal


@click.command()
@options.tenant()
@options.waiting
def decrypt(key: str) -> None:
    """Rewrite a tenant's data as plain text, and stop encrypting it."""
    session, name = options.session(), names.short(key)
    session.tenant(key)
    if not (encryption := session.hub.get(names.ENCRYPTION, key)):
        return output.say(f"Tenant {name} is not encrypted.")
    session.hub.delete(names.ENCRYPTION, key, encryption["metadata"]["uid"])
    if not session.waits:
        return output.say(f"`hangar describe {name}` shows how far it is.")
    waiting.until_deleted(session, names.ENCRYPTION, encryption)
    return output.say(f"Tenant {name} is no longer encrypted.")
