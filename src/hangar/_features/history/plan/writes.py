"""What a reset writes, and in which order. Of each Pair, `before` is what it returns to."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from hangar._features.history.plan.objects import (
    CRDS,
    IP_ADDRESSES,
    NAMESPACES,
    Pair,
    StoredObject,
)
from hangar._features.history.plan.settings import EVENTS, LEASES
from hangar._features.simulated_nodes.resource import SIMULATED_LABEL
from hangar._kube import protobuf
from hangar._kube.objects import dig

_NODES, _PODS, _ENDPOINT_SLICES = b"minions/", b"pods/", b"endpointslices/"
_CONTROLLERS_ACCOUNTS = b"serviceaccounts/kube-system/"
_BOOTSTRAP_TOKENS = b"secrets/kube-system/bootstrap-token-"
_ROOT_CA = b"/kube-root-ca.crt"
_WITH_THE_CAS = (
    b"configmaps/kube-public/cluster-info",
    b"configmaps/kube-system/extension-apiserver-authentication",
)
_API_SERVICES = b"apiregistration.k8s.io/apiservices/"
_FOUNDATIONS = (CRDS, _API_SERVICES, IP_ADDRESSES, b"ranges/")
_CONFIG_MAP_DATA = 2
_EVENT_SECONDS = 3600
_MAX_DEPTH = 5


class Write(NamedTuple):
    key: bytes
    deletes: bool
    """With `puts`, the object that is there goes first."""
    puts: bool
    value: bytes | None
    """In plain text, if it is not to be the very value from back then."""
    title: str
    path: str
    """In the API. It is empty if no API server caches it."""
    uid: str
    owners: tuple[str, ...]
    served: frozenset[str] = frozenset()
    """Of a CRD, the versions that discovery is to list."""

    @property
    def ttl(self) -> int:
        return _EVENT_SECONDS if self.key.startswith(EVENTS) else 0


def evidence_for(key: bytes) -> list[bytes]:
    """The keys whose present values decide about this one."""
    name = key.rpartition(b"/")[2]
    if key.startswith(_NODES):
        return [LEASES + b"kube-node-lease/" + name]
    if key.startswith(_CONTROLLERS_ACCOUNTS):
        places = b"clusterrolebindings/", b"rolebindings/kube-system/"
        return [place + b"system:controller:" + name for place in places]
    is_root_ca = key.startswith(b"configmaps/") and key.endswith(_ROOT_CA)
    return [b"configmaps/kube-public" + _ROOT_CA] * is_root_ca


def _stays(pair: Pair, evidence: bytes | None) -> bool:
    """Credentials are never rewound, and neither is what a running process holds on to."""
    key, wanted, present = pair
    if key.startswith(_BOOTSTRAP_TOKENS) or (key in _WITH_THE_CAS and present):
        return True
    if key.startswith(LEASES):
        return pair.is_same_object
    # A kubelet registers only once, and a controller's token is bound to its account's UID.
    is_in_use = key.startswith((_NODES, _CONTROLLERS_ACCOUNTS)) and evidence and present
    return bool(is_in_use and not (wanted and pair.is_same_object))


def _value_for(pair: Pair, evidence: bytes | None) -> bytes | None:
    key, wanted, present = pair
    if wanted and evidence and key.endswith(_ROOT_CA):
        return protobuf.with_field_of(wanted.value, evidence, _CONFIG_MAP_DATA)
    if wanted and evidence and present and key.startswith(_NODES):
        return protobuf.with_field_of(wanted.value, present.value, protobuf.STATUS)
    return wanted.value if wanted else None


def _has_moved_on(wanted: StoredObject, present: StoredObject) -> bool:
    """A kubelet never takes a pod back from ending, and the scheduler never unbinds one."""
    node, phase = (
        [dig(pod.content, path) for pod in (wanted, present)]
        for path in ("spec.nodeName", "status.phase")
    )
    has_ended = phase[1] in ("Succeeded", "Failed") and phase[0] != phase[1]
    return has_ended or node[1] not in (None, node[0]) or present.is_deleting > wanted.is_deleting


def _served_by(crd: StoredObject | None) -> frozenset[str]:
    content = crd.content if crd and crd.key.startswith(CRDS) else {}
    conditions = {one["type"]: one["status"] for one in dig(content, "status.conditions", [])}
    versions = dig(content, "spec.versions", []) if conditions.get("Established") == "True" else []
    return frozenset(version["name"] for version in versions if version.get("served"))


def plan_write(pair: Pair, evidence: bytes | None = None) -> Write | None:
    """`evidence` is the first value among the keys of `evidence_for`."""
    key, wanted, present = pair
    if key.startswith(_NODES) and SIMULATED_LABEL in pair.either.metadata.labels:
        evidence = None  # It has a Lease, but no kubelet that would know better.
    value = _value_for(pair, evidence)
    if value == (present and present.value) or _stays(pair, evidence):
        return None
    deletes = bool(present) and not pair.is_same_object
    if wanted and present and key.startswith(_PODS):
        deletes = deletes or _has_moved_on(wanted, present)
    if wanted and present and key.startswith(_ENDPOINT_SLICES):
        # Its controller takes a lower generation for a stale cache, until it sees a deletion.
        deletes = deletes or wanted.metadata.generation < present.metadata.generation
    subject = wanted or pair.either
    is_cached = subject.kind.api_version and subject.metadata.name and not key.startswith(EVENTS)
    return Write(
        key,
        deletes,
        bool(wanted),
        value if wanted and value != wanted.value else None,
        subject.title,
        subject.path if is_cached else "",
        subject.metadata.uid,
        tuple(owner.uid for owner in subject.metadata.owner_references),
        _served_by(wanted),
    )


def waves(writes: Sequence[Write]) -> list[list[tuple[Write, bool]]]:
    """Each wave is written before the next begins. The flag says whether it is a put.

    Controllers react at once. So owners come and go before their dependents, which would otherwise
    be collected or made again. Puts precede deletions, as a surplus is trimmed from the newest.
    """
    owners = {write.uid: write.owners for write in writes if write.uid}
    depths = dict.fromkeys(owners, 0)
    for _ in range(_MAX_DEPTH):
        depths = {
            uid: max((depths[one] + 1 for one in own if one in depths), default=0)
            for uid, own in owners.items()
        }
    ordered: defaultdict[tuple[int, int], list[tuple[Write, bool]]] = defaultdict(list)
    for write in writes:
        rank = 0 if write.key.startswith(NAMESPACES) else 1 + depths.get(write.uid, 0)
        is_foundation = write.key.startswith(_FOUNDATIONS)
        if write.deletes and write.puts:
            ordered[0, rank].append((write, False))
        if write.puts:
            ordered[1, 0 if is_foundation else rank].append((write, True))
        else:
            ordered[2, _MAX_DEPTH + 2 if is_foundation else rank].append((write, False))
    return [ordered[place] for place in sorted(ordered)]


def revives_a_co_owner(revived: set[str], writes: Sequence[Write]) -> bool:
    """The garbage collector remembers a deleted owner. It would take a dependent along with the
    other owner, though this one is back."""
    return any(w.puts and len(w.owners) > 1 and not revived.isdisjoint(w.owners) for w in writes)
