"""Following what each object waits for, down to what waits for nothing else."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from hangar._api import names
from hangar._client.applying import HANGARS
from hangar._client.diagnosis import pods
from hangar._client.diagnosis.survey import Survey
from hangar._kube import objects, readiness
from hangar._kube.objects import Kind, Object, annotations_of, dig, is_deleting, key_of, owners_of

OURS = (*HANGARS, names.ETCD_MEMBER)
WORKLOADS = (
    *(objects.DEPLOYMENT, objects.STATEFUL_SET, objects.DAEMON_SET, objects.JOB),
    *(objects.REPLICA_SET, objects.POD),
)
_MAX_CHILDREN = 5
_ON_THEIR_WAY = (names.DATASTORE.name, names.ETCD_CLUSTER.name, objects.SECRET.name)
"""An object stalls for these even while they are being made."""


class Link(NamedTuple):
    kind: str
    key: str
    text: str
    in_progress: bool = False
    resource: Object = {}  # noqa: RUF012 - Nobody changes it.
    """Empty if it does not exist."""

    @property
    def label(self) -> str:
        return f"{'Tenant' if self.kind == names.TENANT.name else self.kind} {self.key}"


Chain = list[Link]
"""Each waits for the next."""


def is_ours(resource: Object) -> bool:
    return any((k.api_version, k.name) == (resource["apiVersion"], resource["kind"]) for k in OURS)


def _words(resource: Object) -> tuple[str, bool] | None:
    """What is wrong with it, and whether time may cure that."""
    state, ready = readiness.state(resource), readiness.find_condition(resource, names.READY)
    if is_ours(resource):
        if state.met or (ready.get("reason") == names.STOPPED and not is_deleting(resource)):
            return None
        if names.is_paused(resource):
            return f"It is paused. Remove its annotation {names.PAUSE_ANNOTATION}.", False
        if not (ready and readiness.is_current(resource, ready)):
            return "The manager has not looked at its last change.", True
        return ready["message"], not (names.is_stalled(resource) or readiness.failure(resource))
    speaks = ready or readiness.stall(resource) or readiness.is_built_in(resource)
    if state.met or not (
        speaks or is_deleting(resource) or readiness.find_condition(resource, "Programmed")
    ):
        return None
    if resource["kind"] == objects.NAMESPACE.name:
        left = readiness.condition_state(resource, "NamespaceFinalizersRemaining")
        return (left.text, True) if left.met else None
    if resource["kind"] == objects.POD.name:
        return None if dig(resource, "status.phase") == "Succeeded" else pods.trouble(resource)
    refused = readiness.condition_state(resource, "ReplicaFailure")
    if (
        end := readiness.failure(resource)
        or readiness.stall(resource)
        or refused.met * refused.text
    ):
        return end, False
    if is_deleting(resource) and (finalizers := resource["metadata"].get("finalizers")):
        return f"Its deletion waits for {', '.join(finalizers)}.", True
    return state.text, True


def _link(resource: Object) -> Link | None:
    if not (words := _words(resource)):
        return None
    text = re.sub(r"^it(?=s?\b)", "It", words[0]).rstrip(".") + "."
    return Link(resource["kind"], key_of(resource), text, words[1], resource)


def _needs(resource: Object) -> Iterator[tuple[Kind, str]]:
    """Of one of Hangar's kinds."""
    kind, key, namespace = resource["kind"], key_of(resource), dig(resource, "metadata.namespace")
    ready = readiness.find_condition(resource, names.READY)
    for secret in re.findall(
        r"\bSecret ([-a-z0-9]+/[-.a-z0-9]*[a-z0-9])", ready.get("message", "")
    ):
        yield objects.SECRET, secret
    if kind == names.TENANT.name:
        stores = [dig(resource, "status.storage.dataStoreName"), dig(resource, "spec.dataStore")]
        stores += [one.get("dataStore") for one in dig(resource, "spec.dataStoreOverrides", [])]
        stores += re.findall(r"^DataStore (\S+) does not exist", ready.get("message", ""))
        yield from ((names.DATASTORE, name) for name in stores if name)
        if restore := annotations_of(resource).get(names.RESTORE_ANNOTATION):
            yield names.RESTORE, f"{namespace}/{restore}"
        if re.search("NodeSet|nodes", ready.get("message", "")):
            yield names.NODE_SET, key
    elif kind == names.CATALOG_ENTRY.name:
        yield from ((names.CATALOG_ENTRY, name) for name in dig(resource, "spec.dependsOn", []))
        yield from ((names.TENANT, one["tenant"]) for one in dig(resource, "status.behind", []))
    elif kind in (names.NODE_SET.name, names.ENCRYPTION.name):
        yield names.TENANT, key
    if ready.get("reason") == "NotEncrypted" and "Waiting" in ready["message"]:
        yield names.ENCRYPTION, f"{namespace}/{resource['spec']['tenant']}"
    for path, target in (
        *((path, names.TENANT) for path in ("spec.tenant", "spec.source.tenant", "spec.source")),
        ("spec.clusterRef.name", names.ETCD_CLUSTER),
    ):
        if isinstance(name := dig(resource, path), str):
            yield target, f"{namespace}/{name}"


class Tracer:
    def __init__(self, survey: Survey, *, into_children: bool = True) -> None:
        self._survey = survey
        self._into_children = into_children

    def trace(self, resource: Object, above: frozenset[tuple[str, str]] = frozenset()) -> Chain:
        """Empty if nothing is wrong with it."""
        if (resource["kind"], key_of(resource)) in above or not (link := _link(resource)):
            return []
        above |= {(link.kind, link.key)}
        chains = [
            chain
            for chain in self._through_needs(resource, above)
            if chain
            and (link.in_progress or not chain[-1].in_progress or chain[0].kind in _ON_THEIR_WAY)
        ]
        if not chains and self._into_children:
            unwell = [child for child in self._children(resource) if _words(child)]
            chains = [self.trace(child, above) for child in unwell[:_MAX_CHILDREN]]
            chains = [c for c in chains if c and (link.in_progress or not c[-1].in_progress)]
        return [link, *max(chains, key=lambda c: (not c[-1].in_progress, len(c)), default=[])]

    def _through_needs(
        self, resource: Object, above: frozenset[tuple[str, str]]
    ) -> Iterator[Chain]:
        needs: Iterable[tuple[Kind, str]] = ()
        if is_ours(resource):
            needs = _needs(resource)
        elif (resource["apiVersion"], resource["kind"]) == objects.POD[:2]:
            needs = pods.needs(resource)
        for kind, key in dict.fromkeys(needs):
            if found := self._survey.get(kind, key):
                yield self.trace(found, above)
            elif found is not None:
                makers = (self.trace(cluster, above) for cluster in self._makers(kind, key))
                making = next(filter(None, makers), [])
                text = "It does not exist yet." if making else "It does not exist. Create it."
                yield [Link(kind.name, key, text), *making]
        if resource["kind"] == names.DATASTORE.name:
            from hangar._plan.etcd.datastore import leads_to

            for cluster in self._survey.all(names.ETCD_CLUSTER):
                made = annotations_of(resource).get(names.MADE_FOR_ANNOTATION) == key_of(cluster)
                if made or leads_to(resource, cluster):
                    yield self.trace(cluster, above)

    def _makers(self, kind: Kind, key: str) -> Iterator[Object]:
        """The EtcdClusters that will make it."""
        if kind in (names.DATASTORE, objects.SECRET):
            for cluster in self._survey.all(names.ETCD_CLUSTER):
                asked = dig(cluster, "spec.dataStore")
                store = asked is not None and (asked.get("name") or cluster["metadata"]["name"])
                if key == store or key.startswith(f"{key_of(cluster)}-etcd-"):
                    yield cluster

    def _children(self, resource: Object) -> Iterator[Object]:
        uid, namespace = resource["metadata"]["uid"], dig(resource, "metadata.namespace", "")
        own = {names.POOL.name: [names.TENANT], names.ETCD_CLUSTER.name: [names.ETCD_MEMBER]}
        for kind in (*own.get(resource["kind"], []), *WORKLOADS):
            for child in self._survey.all(kind, namespace):
                if any(owner["uid"] == uid for owner in owners_of(child)):
                    yield child

    def root_causes(self, resources: Iterable[Object]) -> list[Chain]:
        """The longest chain for each. Those that need somebody come first."""
        found: dict[tuple[str, str], Chain] = {}
        for resource in resources:
            # A pod that has failed matters only if its owner says so.
            if not (owners_of(resource) and dig(resource, "status.phase") == "Failed"):
                chain = self.trace(resource)
                if not chain and self._survey.awaits_status(resource):
                    text = "It has no status. Check that its controller runs."
                    chain = [Link(resource["kind"], key_of(resource), text, True, resource)]
                if chain and len(chain) > len(found.get(root := chain[-1][:2], [])):
                    found[root] = chain
        explained = {link[:2] for chain in found.values() for link in chain[:-1]}
        chains = [chain for root, chain in found.items() if root not in explained]
        return sorted(chains or found.values(), key=lambda c: (c[-1].in_progress, -len(c)))
