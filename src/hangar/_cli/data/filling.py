"""What restore and clone share: a tenant, made if need be, gets its data from a Restore."""

from collections.abc import Callable
from typing import NamedTuple

from hangar._api import names
from hangar._cli.data.backup import new_key
from hangar._cli.keys import encrypt
from hangar._client import contexts, creation, output, waiting
from hangar._client.session import Session
from hangar._kube.objects import NAMESPACE, Object, conditions_of, dig, pruned
from hangar._kube.verbs import ApiError
from hangar._plan import copies
from hangar._support.errors import BadInput, HangarError, TimedOut
from hangar._toolbox import catalog


class Encrypted(NamedTuple):
    """How a new tenant is to be."""

    spec: Object
    credentials: dict[str, bytes]


def new_tenant(
    session: Session, key: str, spec: Object, annotations: Object, datastore: str | None
) -> Object:
    """As the hub would have it. It has no address or datastore of its original's."""
    if datastore:
        creation.check_datastore(session, datastore)
    tenant = names.TENANT.new(
        key,
        {"annotations": annotations},
        spec=copies.portable(spec) | pruned({"dataStore": datastore}),
    )
    namespace = key.partition("/")[0]
    if not session.external_hub and not session.hub.get(NAMESPACE, namespace):
        session.hub.apply(NAMESPACE, NAMESPACE.new(namespace))
    try:
        session.hub.apply(names.TENANT, tenant, dry_run=True)
    except ApiError as error:
        if not error.is_refusal:
            raise
        raise BadInput(
            f"The spec is refused: {error.causes}. Create the tenant yourself, "
            "and restore into it."
        ) from error
    return tenant


def carry_out(
    session: Session,
    key: str,
    new: Object,
    encrypted: Encrypted | None,
    submit: Callable[[str], Object],
    upload: Callable[[Object], None] | None = None,
) -> None:
    restore_key = new_key(key)
    if new:
        session.prepare(
            catalog.parse_version(new["spec"]["kubernetes"]["version"], catalog.KUBERNETES)
        )
        new["metadata"]["annotations"][names.RESTORE_ANNOTATION] = restore_key.partition("/")[2]
        # First, as a Restore left without it would overwrite a later tenant of that name.
        new = session.hub.apply(names.TENANT, new)
    try:
        if encrypted and encrypted.spec:
            encrypt.submit(session, key, *encrypted)
        restore = submit(restore_key)
        if upload:
            upload(restore)
        if not session.waits:
            return output.say(f"Restore {names.short(restore_key)} is on its way.")
        keys = waiting.until_settled(session, names.RESTORE, restore_key)["status"]["keys"]
    except HangarError as error:
        begun = dig(session.hub.get(names.RESTORE, restore_key), "status.phase") == "Writing"
        if not isinstance(error, TimedOut) and (new or not begun):
            session.hub.delete(names.RESTORE, restore_key)
            if new:
                session.hub.delete(names.TENANT, key, new["metadata"]["uid"])
        raise

    def is_let_go(tenant: Object) -> bool:
        waits = dig(conditions_of(tenant), "Ready.reason") == names.RESTORING
        return bool(tenant) and not (names.is_being_restored(tenant) or waits)

    waiting.until(session, names.TENANT, key, is_let_go)
    session.hub.delete(names.RESTORE, restore_key)  # And with it, the Secret.
    tenant = waiting.until_settled(session, names.TENANT, key)
    state = "ready" if waiting.wanted_replicas(tenant) else "stopped"
    output.say(f"Tenant {names.short(key)} is {state}, with {keys} keys.")
    if not new:
        return contexts.refresh(tenant, session.admin_access(tenant), session.hub.server)
    return output.say(f"`hangar create {names.short(key)}` puts it in your kubeconfig.")
