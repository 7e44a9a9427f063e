"""Gives local nodes certificates from a CA that has been rotated."""

from hangar._features.ca_rotation.resource import CA_ANNOTATION
from hangar._features.nodes.cache import TenantCache
from hangar._features.nodes.status import Observed
from hangar._features.tenant.credentials import Data, authority_in
from hangar._local_cluster import Renewal
from hangar._pki import lineage
from hangar._pki.certificates import Identity


def renewal_for(node: Observed, ca: Data, cache: TenantCache) -> Renewal | None:
    """Not before every replica signs with the new keys: a kubelet that restarts fetches its
    pods' tokens again."""
    authority = authority_in(ca)
    if not node.host or node.host.issuer in ("", authority.name):
        return None
    if lineage.Record.of(ca).phase == "Switching":
        return None
    if (memo := f"renewal {node.name} {authority.name}") not in cache.settled:
        pair = authority.issue(Identity(f"system:node:{node.name}", ("system:nodes",)))
        identity = (pair.certificate + pair.key).decode()
        cache.settled[memo] = Renewal(authority.name, ca["ca.crt"].decode(), identity)
    renewal = cache.settled[memo]
    assert isinstance(renewal, Renewal)
    return renewal


async def mark_if_renewed(node: Observed, ca: Data, cache: TenantCache) -> None:
    record = lineage.Record.of(ca)
    if record.phase != "Waiting" or not (node.host and node.resource):
        return
    is_marked = node.resource.annotations.get(CA_ANNOTATION) == record.current
    if not is_marked and node.host.issuer == authority_in(ca).name:
        await cache.patch_node(
            node.name, {"metadata": {"annotations": {CA_ANNOTATION: record.current}}}
        )
