"""What commands do for a tenant's NodeSet."""

import os

from hangar._api.tenant import Tenant
from hangar._client.session import Session
from hangar._features.nodes.resource import ADDONS, NodeAddons, NodeSet
from hangar._kube.model import ObjectMeta
from hangar._kube.models import Secret
from hangar._kube.objects import Object
from hangar._support.errors import BadInput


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
    if given["addons"] is not None:
        changed["addons"] = given["addons"]
    if not (spec | changed).get("replicas"):
        for option, name in (
            ("--port", "ports"),
            ("--registry", "registries"),
            ("--addon", "addons"),
        ):
            if given[name]:
                raise BadInput(f"{option} is for nodes, and there are none. Add --nodes 1.")
    return changed


def fetch_addons(session: Session, spec: Object) -> None:
    """The manager would too, but without showing its progress."""
    asked = NodeAddons.parse(spec.get("addons") or {})
    tools = ["traefik", "gateway-api"] * asked.ingress
    tools += ["metrics-server"] * (asked.metrics_server == "Always")
    session.fetch([(tool, session.resolve(tool, None)) for tool in tools])


def create(session: Session, key: str, spec: Object) -> None:
    """As in kind, nodes keep the proxies of the command that made them."""
    variables = ("HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY")
    found = {name: os.environ.get(name) or os.environ.get(name.lower()) for name in variables}
    proxies = {name: os.fsencode(value) for name, value in found.items() if value}
    if not proxies.keys() - {"NO_PROXY"}:
        session.hub.apply(NodeSet.KIND, NodeSet.KIND.new(key, spec=spec))
        return
    # In a Secret, as a proxy's URL can hold a password.
    secret = session.hub.write(Secret(ObjectMeta.of(f"{key}-node-proxies"), proxies))
    wanted = NodeSet.KIND.new(key, spec=spec | {"proxySecretName": secret.name})
    owner = NodeSet.parse(session.hub.apply(NodeSet.KIND, wanted)).as_owner()
    session.hub.change(secret, {"metadata": {"ownerReferences": [owner.to_dict()]}})


def update(session: Session, tenant: Tenant, given: Object) -> None:
    node_set = session.node_set(tenant.key)
    changed = changes(node_set.spec.to_dict() if node_set else {}, given)
    if node_set and node_set.is_deleting:
        raise BadInput(f"The nodes of {tenant.short_name} are being deleted. Wait for that.")
    fetch_addons(session, changed)
    if node_set and changed:
        session.prepare_nodes(tenant.version)
        session.hub.change(node_set, {"spec": changed})
    elif changed.get("replicas"):
        session.prepare_nodes(tenant.version)
        session.hub.change(tenant, {"spec": {"addons": ADDONS}})
        create(session, tenant.key, changed)
