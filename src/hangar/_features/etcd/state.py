"""What the steps of one reconcile of an EtcdCluster hand on to each other."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager

from hangar._features.etcd.clusters import Clusters
from hangar._features.etcd.monitor import Answers
from hangar._features.etcd.plan.certificates import Side
from hangar._features.etcd.plan.cluster import Cluster
from hangar._features.etcd.plan.member import Member
from hangar._features.etcd.resource.cluster import EtcdCluster, MemberEntry, MemberState
from hangar._features.etcd.resource.member import EtcdMember
from hangar._kube.model import Condition
from hangar._support.errors import NotReady
from hangar._workload import WorkloadStatus

FOUNDING: tuple[MemberState, ...] = ("Seed", "Restored")
RUNNING: tuple[MemberState, ...] = (*FOUNDING, "Member")


class ClusterState:
    """status.members is the only state of a change. A reconcile acts on that list as it is
    stored, and what it changes there takes effect in the next."""

    def __init__(self, clusters: Clusters, resource: EtcdCluster) -> None:
        self.clusters = clusters
        self.hub, self.runtime = clusters.hub, clusters.runtime
        self.cluster = Cluster(resource, clusters.options)
        self.monitor = clusters.monitors[resource.key]
        self.status = resource.status
        self._stored_entries = resource.status.copy().members
        self.members: dict[str, Member] = {}
        self.in_use: Side = {}
        self.password: bytes | None = None
        self.doomed_claims: set[str] = set()
        self.capacities: list[int] = []
        """Of the members' volumes, if those have a limit."""
        self.sole_route: str | None = None
        """The member that takes all new connections, if only one does."""
        self.answers = Answers({}, {})
        self.data_lost: dict[str, bool | None] = {}
        """For each voter that keeps exiting. It is None until its volume has been looked at."""
        self.conditions: list[Condition] = []
        self.problems: list[NotReady] = []

    @property
    def entries_changed(self) -> bool:
        return self.status.members != self._stored_entries

    @property
    def has_quorum(self) -> bool:
        return bool(self.answers.listing)

    @property
    def paused(self) -> bool:
        """Its last member stays awake while it is being replaced."""
        if self.cluster.target.replicas or len(entries := self.status.members) > 1:
            return False
        return all(one.state == "Member" and not self.unwanted(one.name) for one in entries)

    def named(self, *states: MemberState) -> list[str]:
        return [entry.name for entry in self.status.members if entry.state in states]

    def entry(self, name: str) -> MemberEntry:
        return next(entry for entry in self.status.members if entry.name == name)

    def add_entry(self, state: MemberState) -> None:
        suffix = "".join(secrets.choice("bcdfghjklmnpqrstvwxz2456789") for _ in range(5))
        self.status.members.append(MemberEntry(f"{self.cluster.name}-{suffix}", state))

    def resource_of(self, name: str) -> EtcdMember | None:
        return self.hub.get(EtcdMember, self.cluster.beside(name))

    def unwanted(self, name: str) -> bool:
        resource = self.resource_of(name)
        return name in self.doomed_claims or bool(resource and resource.is_deleting)

    def workload(self, name: str) -> WorkloadStatus:
        return self.runtime.status(self.cluster.member_workload(name))

    def requeue(self, after: float) -> None:
        self.hub.requeue(EtcdCluster, self.cluster.key, after)

    async def event(self, reason: str, message: str, *, warning: bool = False) -> None:
        await self.hub.event(self.cluster.resource, reason, message, warning=warning)

    @contextmanager
    def noting_problems(self) -> Iterator[None]:
        """For what must be reported, and must not keep the cluster from healing."""
        try:
            yield
        except NotReady as problem:
            self.problems.append(problem)
