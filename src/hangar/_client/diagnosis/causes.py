"""Following what each object waits for, down to what waits for nothing else."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from hangar._api.datastore import DEFAULT_DATASTORE, MADE_FOR_ANNOTATION, DataStore
from hangar._api.job import FAILED, Job
from hangar._api.tenant import PAUSE_ANNOTATION, STOPPED, Tenant, is_paused
from hangar._client import kinds
from hangar._client.diagnosis import pods
from hangar._client.diagnosis.survey import Survey
from hangar._client.session import Session
from hangar._features.backup.resource import (
    WAITING_FOR_ENCRYPTION,
    Backup,
    BackupSchedule,
    Restore,
)
from hangar._features.catalog.resource import CatalogEntry
from hangar._features.encryption.resource import Encryption
from hangar._features.etcd.resource.cluster import EtcdCluster
from hangar._features.etcd.resource.defrag import EtcdDefrag
from hangar._features.etcd.resource.member import EtcdMember
from hangar._features.etcd.resource.snapshot import EtcdSnapshot
from hangar._features.nodes.resource import WAITING_FOR_NODES, NodeSet
from hangar._features.pool.resource import Pool
from hangar._kube import objects, readiness
from hangar._kube.blocking import parsed
from hangar._kube.model import READY, CustomResource, Resource
from hangar._kube.objects import Kind, Object, dig, is_deleting, key_of, owners_of

WORKLOADS = (
    *(objects.DEPLOYMENT, objects.STATEFUL_SET, objects.DAEMON_SET, objects.JOB),
    *(objects.REPLICA_SET, objects.POD),
)
_MAX_CHILDREN = 5
_ON_THEIR_WAY = (DataStore.KIND.name, EtcdCluster.KIND.name, objects.SECRET.name)
"""An object stalls for these even while they are being made."""


class Link(NamedTuple):
    kind: str
    key: str
    text: str
    in_progress: bool = False
    resource: Object = {}
    """Empty if it does not exist."""

    @property
    def label(self) -> str:
        return f"{'Tenant' if self.kind == Tenant.KIND.name else self.kind} {self.key}"


Chain = list[Link]
"""Each waits for the next."""


def _trouble_of_ours(resource: CustomResource) -> tuple[str, bool] | None:
    if not resource.is_deleting and (resource.is_ready or resource.reason == STOPPED):
        return None
    if is_paused(resource):
        return f"It is paused. Remove its annotation {PAUSE_ANNOTATION}.", False
    if not resource.condition(READY):
        return "The manager has not looked at its last change.", True
    has_failed = isinstance(resource, Job) and resource.phase == FAILED
    return resource.message, not (resource.stall or has_failed)


def _words(resource: Object) -> tuple[str, bool] | None:
    """What is wrong with it, and whether time may cure that."""
    if ours := kinds.typed(resource):
        return _trouble_of_ours(ours)
    state, ready = readiness.state(resource), readiness.find_condition(resource, READY)
    speaks = ready or readiness.stall(resource) or readiness.is_built_in(resource)
    if state.met or not (
        speaks or is_deleting(resource) or readiness.find_condition(resource, "Programmed")
    ):
        return None
    if resource["kind"] == objects.NAMESPACE.name:
        left = readiness.condition_state(resource, "NamespaceFinalizersRemaining")
        return (left.text, True) if left.met else None
    if resource["kind"] == objects.POD.name:
        return pods.trouble(resource)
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


def _secrets_in(value: object, resource: Resource) -> Iterator[str]:
    """The keys of the Secrets that a spec refers to."""
    if isinstance(value, list):
        for item in value:
            yield from _secrets_in(item, resource)
    for name, inner in value.items() if isinstance(value, dict) else ():
        if name.lower().endswith(("secretref", "secretreference")):
            yield f"{inner.get('namespace') or resource.namespace}/{inner.get('name')}"
        elif name == "proxySecretName":
            yield resource.beside(inner)
        elif name != "metadata":
            yield from _secrets_in(inner, resource)


def _tenant_needs(tenant: Tenant) -> Iterator[tuple[Kind, str]]:
    home = tenant.status.storage.data_store_name or tenant.spec.data_store or DEFAULT_DATASTORE
    overrides = [one.data_store for one in tenant.spec.data_store_overrides]
    yield from (
        (DataStore.KIND, name) for name in (home, tenant.spec.data_store, *overrides) if name
    )
    if tenant.awaited_restore:
        yield Restore.KIND, tenant.beside(tenant.awaited_restore)
    if tenant.reason in (WAITING_FOR_NODES, "NodesRemain"):
        yield NodeSet.KIND, tenant.key


def _needs(resource: CustomResource) -> Iterator[tuple[Kind, str]]:
    if resource.reason == "SecretMissing":
        yield from ((objects.SECRET, key) for key in _secrets_in(resource.to_dict(), resource))
    match resource:
        case Tenant():
            yield from _tenant_needs(resource)
        case CatalogEntry():
            yield from ((CatalogEntry.KIND, name) for name in resource.spec.depends_on)
            yield from ((Tenant.KIND, one.tenant) for one in resource.status.behind)
        case NodeSet() | Encryption():
            yield Tenant.KIND, resource.key
        case Backup() | BackupSchedule():
            yield Tenant.KIND, resource.beside(resource.spec.tenant)
        case Restore():
            if resource.reason == WAITING_FOR_ENCRYPTION:
                yield Encryption.KIND, resource.beside(resource.spec.tenant)
            for name in filter(None, (resource.spec.tenant, resource.spec.source.tenant)):
                yield Tenant.KIND, resource.beside(name)
        case Pool() if resource.spec.source:
            yield Tenant.KIND, resource.beside(resource.spec.source)
        case EtcdSnapshot() | EtcdDefrag():
            yield EtcdCluster.KIND, resource.cluster_key


def is_hopeless(session: Session, resource: Object) -> bool:
    """Whether a stall is final. A tenant also stalls for a DataStore that is about to be made."""
    tracer = Tracer(Survey(session.hub, session.deadline + 5), into_children=False)
    is_stalled = bool(readiness.stall(resource))
    return is_stalled and not any(link.in_progress for link in tracer.trace(resource)[-1:])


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
        if ours := kinds.typed(resource):
            needs = _needs(ours)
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
        if isinstance(ours, DataStore):
            for raw, cluster in self._clusters():
                if ours.annotations.get(MADE_FOR_ANNOTATION) == cluster.key or cluster.is_behind(
                    ours
                ):
                    yield self.trace(raw, above)

    def _clusters(self) -> list[tuple[Object, EtcdCluster]]:
        return [(raw, parsed(EtcdCluster, raw)) for raw in self._survey.all(EtcdCluster.KIND)]

    def _makers(self, kind: Kind, key: str) -> Iterator[Object]:
        """The EtcdClusters that will make it."""
        for raw, cluster in self._clusters() if kind in (DataStore.KIND, objects.SECRET) else ():
            if key == cluster.datastore_name or key.startswith(f"{cluster.key}-etcd-"):
                yield raw

    def _children(self, resource: Object) -> Iterator[Object]:
        uid, namespace = resource["metadata"]["uid"], dig(resource, "metadata.namespace", "")
        own = {Pool.KIND.name: [Tenant.KIND], EtcdCluster.KIND.name: [EtcdMember.KIND]}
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
