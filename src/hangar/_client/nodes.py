"""What commands do for a tenant's NodeSet."""

import os

from hangar._api import names
from hangar._client.session import Session
from hangar._kube.objects import (
    SECRET,
    Object,
    dig,
    encode_data,
    is_deleting,
    key_of,
    owner_reference,
)
from hangar._support.errors import BadInput

ADDONS: Object = {"coreDNS": {}, "kubeProxy": {}}


def changes(spec: Object, given: Object) -> Object:
    """The fields of a NodeSet's spec that the options set."""
    changed: Object = {}
    if given["nodes"] is not None:
        changed["replicas"] = given["nodes"]
    if given["ports"] is not None:
        first, *others = spec.get("nodes") or [{}]
        changed["nodes"] = [first | {"ports": given["ports"]}, *others]
    if given["registries"] is not None:
        changed["registryPorts"] = given["registries"]
    if (given["ports"] or given["registries"]) and not (spec | changed).get("replicas"):
        raise BadInput("--port and --registry are for nodes, and there are none. Add --nodes 1.")
    return changed


def create(session: Session, key: str, spec: Object) -> None:
    """As in kind, nodes keep the proxies of the command that made them."""
    variables = ("HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY")
    found = {name: os.environ.get(name) or os.environ.get(name.lower()) for name in variables}
    proxies = {name: os.fsencode(value) for name, value in found.items() if value}
    if not proxies.keys() - {"NO_PROXY"}:
        session.hub.apply(names.NODE_SET, names.NODE_SET.new(key, spec=spec))
        return
    # In a Secret, as a proxy's URL can hold a password.
    secret = SECRET.new(f"{key}-node-proxies", data=encode_data(proxies))
    session.hub.apply(SECRET, secret)
    spec = spec | {"proxySecretName": secret["metadata"]["name"]}
    made = session.hub.apply(names.NODE_SET, names.NODE_SET.new(key, spec=spec))
    owned = {"ownerReferences": [owner_reference(made)]}
    session.hub.patch(SECRET, key_of(secret), {"metadata": owned})


def update(session: Session, tenant: Object, given: Object) -> None:
    key = key_of(tenant)
    node_set = session.node_set(key)
    changed = changes(node_set.get("spec", {}), given)
    if node_set and is_deleting(node_set):
        raise BadInput(f"The nodes of {names.short(key)} are being deleted. Wait for that.")
    if node_set and changed:
        session.prepare_nodes(tenant)
        session.hub.patch(names.NODE_SET, key, {"spec": changed})
    elif changed.get("replicas"):
        session.prepare_nodes(tenant)
        session.hub.patch(names.TENANT, key, {"spec": {"addons": ADDONS}})
        create(session, key, changed)


def count(node_set: Object) -> int:
    return int(dig(node_set, "spec.replicas", 0))
