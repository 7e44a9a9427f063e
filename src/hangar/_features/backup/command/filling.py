"""What restore and clone share: a tenant, made if need be, gets its data from a Restore."""

from typing import NamedTuple

from hangar._api.tenant import RESTORE_ANNOTATION, RESTORING, Tenant
from hangar._binaries import catalog
from hangar._client import creation, nodes, output, tenants, waiting
from hangar._client.session import Session, refusals
from hangar._features.backup.command.backup import new_key
from hangar._features.backup.command.places import Place
from hangar._features.backup.resource import Restore, RestoreSource, RestoreSpec
from hangar._features.encryption.command import encrypt
from hangar._features.tenant import copies
from hangar._kube.blocking import parsed
from hangar._kube.model import ObjectMeta
from hangar._kube.objects import Object, pruned
from hangar._support.errors import BadInput, HangarError, TimedOut


class NewTenant(NamedTuple):
    tenant: Tenant
    encryption: Object | None = None
    """The spec of its Encryption."""
    credentials: dict[str, bytes] | None = None
    nodes: int = 0


def new_tenant(
    session: Session, key: str, spec: Object, annotations: Object, datastore: str | None
) -> NewTenant:
    """It has neither the address nor the datastore of its original."""
    if datastore:
        creation.check_datastore(session, datastore)
    spec = copies.portable(spec) | pruned({"dataStore": datastore})
    if not session.external_hub:
        session.ensure_namespace(key.partition("/")[0])
    with refusals("The spec", "Create the tenant yourself, and restore into it."):
        checked = session.hub.apply(Tenant.KIND, Tenant.KIND.new(key, spec=spec), dry_run=True)
    return NewTenant(
        Tenant(ObjectMeta.of(key, annotations=annotations), parsed(Tenant, checked).spec)
    )


def new_restore(tenant_key: str, source: RestoreSource) -> Restore:
    spec = RestoreSpec(tenant_key.partition("/")[2], source)
    return Restore(ObjectMeta.of(new_key(tenant_key)), spec)


def _submit(session: Session, restore: Restore, place: Place | None) -> None:
    if not place:
        session.hub.write(restore)
        return
    made = place.submit(session, restore)
    if place.is_relayed(session):
        from hangar._features.backup.command import relayed  # aiohttp is slow to import.

        relayed.upload(session, made, place.file)


def _withdraw(session: Session, restore: Restore, made: Tenant | None) -> None:
    """What this command has made. A Restore that has begun on an existing tenant goes on."""
    current = session.hub.read(Restore, restore.key)
    if current and (made or current.phase not in ("Writing", "RollingBack")):
        session.hub.remove(current)
    if made:
        tenants.forgo_retention(session, made)
        session.hub.remove(made)


def carry_out(
    session: Session, restore: Restore, new: NewTenant | None, place: Place | None = None
) -> Tenant:
    key, made = restore.beside(restore.spec.tenant), None
    if new:
        session.prepare(catalog.parse_version(new.tenant.version, catalog.KUBERNETES))
        if new.nodes:
            if session.node_set(key):
                raise BadInput(
                    f"An earlier tenant left its nodes' disks. Delete the NodeSet {key} first."
                )
            session.prepare_nodes(new.tenant.version)
            nodes.create(session, key, {"replicas": new.nodes})
        new.tenant.annotations[RESTORE_ANNOTATION] = restore.name
        # First, as a Restore left without it would overwrite a later tenant of that name.
        made = session.hub.write(new.tenant)
    try:
        if new and new.encryption is not None:
            encrypt.submit(session, key, new.encryption, new.credentials)
        _submit(session, restore, place)
        if not session.waits:
            output.say(f"{restore.title} is on its way.")
            return session.tenant(key)
        restore = waiting.until_settled(session, Restore, restore.key)
    except HangarError as error:
        if not isinstance(error, TimedOut):
            _withdraw(session, restore, made)
        raise
    waiting.until(
        session, Tenant, key, lambda t: t.awaited_restore is None and t.reason != RESTORING
    )
    session.hub.remove(restore)  # And with it, the Secret.
    tenant = waiting.until_settled(session, Tenant, key)
    state = "stopped" if tenant.is_stopped else "ready"
    output.say(f"{tenant.title} is {state}, with {restore.status.keys} keys.")
    return tenant
