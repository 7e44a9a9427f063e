"""hangar rotate."""

import os
from collections.abc import Callable

import click

from hangar._api import names
from hangar._cli import options
from hangar._cli.keys import encrypt
from hangar._cli.keys.overview import show_dependents
from hangar._client import contexts, output, waiting
from hangar._client.session import Session
from hangar._kube.objects import SECRET, Object, annotations_of, dig, is_true, key_of, secret_data
from hangar._support.errors import BadInput, HangarError

_LEAVES = f"{names.LIFECYCLE_LABEL},{names.NAME_LABEL}"


def _encryption_key(session: Session, key: str) -> None:
    if not (current := session.hub.get(names.ENCRYPTION, key)):
        name = names.short(key)
        raise BadInput(f"Tenant {name} is not encrypted. Run `hangar encrypt {name}`.")
    asked = {names.ROTATE_KEY_ANNOTATION: os.urandom(4).hex()}
    encrypt.finish(session, key, encrypt.submit(session, key, current["spec"], annotations=asked))


def _until(session: Session, key: str, done: Callable[[Object], object]) -> Object:
    return waiting.until(session, names.TENANT, key, lambda t: bool(done(t)), heed_stalls=True)


def _settle(session: Session, key: str) -> Object:
    tenant = waiting.until_settled(session, names.TENANT, key)
    contexts.refresh(tenant, session.admin_access(tenant), session.hub.server)
    return tenant


def _certificates(session: Session, tenant: Object) -> None:
    from hangar._plan.status import checksum

    key = key_of(tenant)
    namespace, name = key.split("/")
    leaves = session.hub.list(SECRET, namespace, labelSelector=f"{_LEAVES}={name}")["items"]
    asked = {"metadata": {"annotations": {names.ROTATE_ANNOTATION: ""}}}
    for secret in leaves:
        session.hub.patch(SECRET, key_of(secret), asked)
    if not session.waits:
        return

    def is_issued(secret: Object) -> bool:
        return not secret or bool(annotations_of(secret).get(names.ROTATE_ANNOTATION))

    issued = [waiting.until(session, SECRET, key_of(secret), is_issued) for secret in leaves]
    sums = [checksum(secret_data(secret)) for secret in issued if secret]
    _until(
        session,
        key,
        lambda t: all(one in str(t["status"]) for one in sums) and is_true(t, names.UP_TO_DATE),
    )
    _settle(session, key)
    output.say(
        f"Tenant {names.short(key)} has new certificates. The old ones stay valid until they "
        "expire, or the CA is rotated."
    )


def _ca(session: Session, key: str, wish: str) -> None:
    name, request = names.short(key), f"{wish}-{os.urandom(4).hex()}"
    asked = {"metadata": {"annotations": {names.ROTATE_CA_ANNOTATION: request}}}
    session.hub.patch(names.TENANT, key, asked)
    if not session.waits:
        return output.say(f"`hangar describe {name}` shows how far it is.")
    if wish == "finish" and session.node_set(key):
        output.say("Pods first get 80 s from the switch to read their new tokens.")
    tenant = _until(session, key, lambda t: dig(t, "status.caRotation.observedRequest") == request)
    if refusal := dig(tenant, "status.caRotation.refusal"):
        show_dependents(tenant)
        advice = " Mend that, or add --force." * (wish == "finish")
        raise HangarError(f"Tenant {name}: {refusal}{advice}")
    runs = waiting.wanted_replicas(tenant)
    if wish != "start":
        if runs:
            _until(session, key, lambda t: dig(t, "status.caRotation.phase") == "Complete")
        _settle(session, key)
        return output.say(f"Tenant {name} trusts only its new CA and ServiceAccount key.")
    local = {f"Node {node['name']}" for node in dig(session.node_set(key), "status.nodes", [])}

    def has_switched(current: Object) -> bool:
        rotation = dig(current, "status.caRotation", {})
        counted = "dependentCount" in rotation and not local & set(rotation["dependents"])
        return rotation.get("phase") == "Waiting" and (counted or not runs)

    _until(session, key, has_switched)
    output.say(f"Tenant {name} signs with a new CA and ServiceAccount key, and trusts both.")
    show_dependents(_settle(session, key))
    return output.say(
        "Hand out new kubeconfigs, and replace tokens that you have issued. "
        f"Then run `hangar rotate {name} ca --finish`."
    )


@click.command()
@options.tenant()
@click.argument("what", type=click.Choice(["encryption-key", "certificates", "ca"]))
@click.option("--finish", is_flag=True, help="For ca: stop trusting the old one.")
@click.option("--force", is_flag=True, help="With --finish: even if something depends on it.")
@options.waiting
def rotate(key: str, what: str, finish: bool, force: bool) -> None:
    """Replace a tenant's encryption key, its certificates, or its CA and ServiceAccount key."""
    if (finish and what != "ca") or (force and not finish):
        raise click.UsageError("--finish goes with ca, and --force with --finish.")
    session = options.session()
    tenant = session.tenant(key)
    if what == "encryption-key":
        _encryption_key(session, key)
    elif what == "certificates":
        _certificates(session, tenant)
    elif finish and dig(tenant, "status.caRotation.phase", "Complete") == "Complete":
        name = names.short(key)
        raise BadInput(f"No rotation is under way. Start one with `hangar rotate {name} ca`.")
    else:
        if not finish and dig(tenant, "status.caRotation.phase") == "Waiting":
            output.say("A rotation is under way already.")
        _ca(session, key, "force" if force else "finish" if finish else "start")
