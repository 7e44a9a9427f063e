"""hangar encrypt and decrypt."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from hangar._api import names
from hangar._api.tenant import REQUEST_ANNOTATION, Tenant
from hangar._client import output, waiting
from hangar._client.session import Session
from hangar._command import options
from hangar._controller.schedule import times_around
from hangar._features.encryption.command import providers
from hangar._features.encryption.resource import ENCRYPTED, ROTATE_KEY_ANNOTATION, Encryption
from hangar._kube.merge import with_removals
from hangar._kube.model import ObjectMeta
from hangar._kube.models import Secret
from hangar._kube.objects import (
    Object,
    pruned,
)
from hangar._kube.verbs import ApiError
from hangar._storage import resources
from hangar._support import clock
from hangar._support.errors import BadInput, HangarError, Stalled


def provider_in(spec: Object) -> tuple[str, Object]:
    """A spec is edited as a manifest, since each provider has settings of its own."""
    return next(iter(spec.get("provider", {}).items()), ("local", {}))


def _secret_name(encryption: Encryption) -> str:
    remote = encryption.spec.provider.remote
    return remote.secret_ref.name if remote and remote.secret_ref else ""


def own_secret(session: Session, encryption: Encryption | None) -> Secret | None:
    """The one with its credentials, if a command has made it."""
    if not (encryption and (name := _secret_name(encryption))):
        return None
    secret = session.hub.read(Secret, encryption.beside(name))
    owners = [owner.uid for owner in secret.metadata.owner_references] if secret else []
    return secret if encryption.uid in owners else None


def _refusal(error: ApiError) -> BadInput:
    """The server's message would repeat the value, and an address may hold a password."""
    fields = [c["field"] for c in error.details.get("causes", []) if "match" in c["message"]]
    cause = f"{fields[0]} is not well formed. {providers.FORMS}" if fields else f"{error.causes}."
    return BadInput(f"The Encryption is refused: {cause}")


def submit(
    session: Session,
    key: str,
    spec: Object,
    credentials: dict[str, bytes] | None = None,
    annotations: Object | None = None,
) -> str:
    """Makes that the spec. Returns the request that the status will answer."""
    hub, request = session.hub, os.urandom(4).hex()
    current, secret_key = hub.read(Encryption, key), f"{key}-kms-{request}"
    if current and current.is_deleting:
        raise BadInput(
            f"Tenant {names.short(key)} is being decrypted. `hangar decrypt` waits for that."
        )
    if credentials:
        # A new Secret, so that no provider is ever tried with another's credentials.
        kind, settings = provider_in(spec)
        reference = {"secretRef": {"name": secret_key.partition("/")[2]}}
        spec = spec | {"provider": {kind: settings | reference}}
    metadata = {"annotations": (annotations or {}) | {REQUEST_ANNOTATION: request}}

    def send(dry_run: bool) -> Encryption:
        if not current:
            resource = Encryption.KIND.new(key, metadata, spec=spec)
            return Encryption.parse(hub.apply(Encryption.KIND, resource, dry_run=dry_run))
        changes = {"metadata": metadata, "spec": with_removals(current.spec.to_dict(), spec)}
        return hub.change(current, changes, dry_run=dry_run)

    try:
        send(dry_run=True)
    except ApiError as error:
        raise _refusal(error) if error.is_refusal else error from None
    former = own_secret(session, current)
    if credentials:
        # The tenant's for now, so that it is not left for good if this command gets no further.
        owners = [session.tenant(key).as_owner()]
        secret = hub.write(Secret(ObjectMeta.of(secret_key, owner_references=owners), credentials))
    made = send(dry_run=False)
    if credentials:
        hub.change(secret, {"metadata": {"ownerReferences": [made.as_owner().to_dict()]}})
    if former and former.name != _secret_name(made):
        hub.remove(former)
    return request


def finish(session: Session, key: str, request: str) -> None:
    name = names.short(key)
    if not session.waits:
        output.say(f"`hangar describe {name}` shows how far it is.")
        return
    waiting.until(session, Encryption, key, lambda now: now.status.observed_request == request)
    try:
        encryption = waiting.until(
            session, Encryption, key, lambda e: e.is_ready, heed_stalls=True
        )
    except HangarError:
        if (stalled := session.hub.read(Encryption, key)) and stalled.status.phase == "Preflight":
            output.say("These settings stay, and are tried again, until you give others.")
        raise
    if encrypted := encryption.last_condition(ENCRYPTED):
        output.say(encrypted.message)
    writer = next(one for one in encryption.status.keys if one.role == "Write")
    count = f"{writer.objects or 0} object{'s' * (writer.objects != 1)}"
    output.say(f"Tenant {name} has {count} under key {writer.key_id} ({writer.provider}).")


def rotate(session: Session, tenant: Tenant) -> None:
    if not (current := session.hub.read(Encryption, tenant.key)):
        raise BadInput(
            f"{tenant.title} is not encrypted. Run `hangar encrypt {tenant.short_name}`."
        )
    asked = {ROTATE_KEY_ANNOTATION: os.urandom(4).hex()}
    finish(session, tenant.key, submit(session, tenant.key, current.spec.to_dict(), None, asked))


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
    help="Who holds the key. The default is the present provider, or else local.",
)
@providers.provider_options
@click.option(
    "--env",
    multiple=True,
    callback=_environment,
    metavar="NAME=VALUE",
    help="An environment variable for the plugin. Repeat it for more.",
)
@click.option(
    "--allow-expiring-token",
    is_flag=True,
    help="Accept a Vault token that will expire. You must replace it in time.",
)
@click.option("--image", help="The plugin's container image, if the hub is a cluster.")
@click.option(
    "--resource",
    multiple=True,
    metavar="NAME",
    help="A resource to encrypt besides secrets. Repeat it for more.",
)
@click.option(
    "--drop-resource",
    multiple=True,
    metavar="NAME",
    help="A resource to store as plain text again.",
)
@click.option(
    "--schedule",
    metavar="CRON",
    help="Rotate the key on this cron schedule, in UTC. An empty one ends that.",
)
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
    spec = current.spec.to_dict() if (current := session.hub.read(Encryption, key)) else {}
    kind, held = provider_in(spec)
    settings = providers.settings_of(provider or kind, given, whole=bool(provider))
    settings |= pruned({"command": list(command), "env": given["env"], "image": given["image"]})
    # A credential goes to another server only if it is given again.
    same = provider in (None, kind) and settings.get("address") in (None, held.get("address"))
    kept = {n: v for n, v in held.items() if (same if n == "secretRef" else not provider)}
    kind, held = provider or kind, kept
    if kind == "local" and (settings or credentials):
        raise click.UsageError("A local key takes no --credential, --env or --image.")
    if given["allow_expiring_token"]:
        if kind != "vault":
            raise click.UsageError("--allow-expiring-token goes with --provider vault.")
        settings["allowExpiringToken"] = True
    secrets = _credentials(session, key, kind, held, providers.read(credentials))
    wanted = dict.fromkeys([*spec.get("resources", ["secrets"]), *given["resource"]])
    if not (covered := [name for name in wanted if name not in given["drop_resource"]]):
        raise BadInput(f"That leaves nothing to encrypt. Use `hangar decrypt {names.short(key)}`.")
    spec = spec | {"provider": {kind: held | settings}, "resources": covered}
    if given["schedule"] is not None:
        spec = pruned(spec | {"rotationSchedule": given["schedule"]})
    _check_locally(spec)
    finish(session, key, submit(session, key, spec, secrets))


def _credentials(
    session: Session, key: str, kind: str, held: Object, given: dict[str, bytes]
) -> dict[str, bytes]:
    """Those that are given, over those that the provider has."""
    if given and "secretRef" in held:
        secret = session.hub.read(Secret, f"{key.partition('/')[0]}/{held['secretRef']['name']}")
        former = secret.data if secret else {}
        if kind == "vault" and given.keys() & {"role-id", "secret-id"}:
            former.pop("token", None)  # It would win.
        given = former | given
    if given or "secretRef" not in held:
        providers.check_login(kind, given)
    return given


def _check_locally(spec: Object) -> None:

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
    if not (encryption := session.hub.read(Encryption, key)):
        return output.say(f"Tenant {name} is not encrypted.")
    session.show_hub()
    session.hub.remove(encryption)
    if not session.waits:
        return output.say(f"`hangar describe {name}` shows how far it is.")
    waiting.until_deleted(session, encryption)
    return output.say(f"Tenant {name} is no longer encrypted.")
