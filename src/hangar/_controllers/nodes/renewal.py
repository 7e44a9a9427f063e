"""Gives local nodes certificates from a CA that has been rotated."""

from hangar._api import names
from hangar._controllers.nodes.view import View
from hangar._kube.objects import NODE, annotations_of
from hangar._local_cluster import Renewal
from hangar._pki import lineage
from hangar._pki.certificates import Identity
from hangar._plan.credentials import Data, authority_in
from hangar._plan.node_status import Observed


def renewal_for(node: Observed, ca: Data, view: View) -> Renewal | None:
    """Not before every replica signs with the new keys: a kubelet that restarts fetches its
    pods' tokens again."""
    authority = authority_in(ca)
    if not node.host or node.host.issuer in ("", authority.name):
        return None
    if lineage.Record.of(ca).phase == "Switching":
        return None
    if (memo := f"renewal {node.name} {authority.name}") not in view.settled:
        pair = authority.issue(Identity(f"system:node:{node.name}", ("system:nodes",)))
        identity = (pair.certificate + pair.key).decode()
        view.settled[memo] = Renewal(authority.name, ca["ca.crt"].decode(), identity)
    renewal = view.settled[memo]
    assert isinstance(renewal, Renewal)
    return renewal


async def mark_if_renewed(node: Observed, ca: Data, view: View) -> None:
    record = lineage.Record.of(ca)
    if record.phase != "Waiting" or not (node.host and node.resource):
        return
    marked = annotations_of(node.resource).get(names.CA_ANNOTATION) == record.current
    if not marked and node.host.issuer == authority_in(ca).name:
        changes = {"metadata": {"annotations": {names.CA_ANNOTATION: record.current}}}
        view.nodes.remember(await view.client.patch(NODE, node.name, changes))
