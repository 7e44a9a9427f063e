"""What one pass over an EtcdCluster carries from step to step."""

import copy
import secrets
from collections.abc import Iterator
from contextlib import contextmanager

from hangar._api.etcd.cluster import MemberState
from hangar._controllers.etcd.context import EtcdContext
from hangar._controllers.etcd.observer import Survey
from hangar._kube.objects import Object, dig, is_deleting
from hangar._plan.conditions import Finding
from hangar._plan.etcd.certificates import Side
from hangar._plan.etcd.member import Seat
from hangar._support.errors import NotReady
from hangar._workload import WorkloadStatus

FOUNDING: tuple[MemberState, ...] = ("Seed", "Restored")
RUNNING: tuple[MemberState, ...] = (*FOUNDING, "Member")


class Run:
    """The roster, status.members, is the only state of a change. A pass acts on the roster as
    it is stored, and what it changes there takes effect in the next."""

    def __init__(self, context: EtcdContext, resource: Object) -> None:
        self.context = context
        self.cluster = context.cluster(resource)
        self.observer = context.observers[self.cluster.key]
        self.status: Object = copy.deepcopy(resource.get("status", {}))
        self.roster: list[Object] = self.status.setdefault("members", [])
        self.seats: dict[str, Seat] = {}
        self.in_use: Side = {}
        self.password: bytes | None = None
        self.doomed_claims: set[str] = set()
        self.survey = Survey({}, {})
        self.findings: dict[str, Finding | None] = {}
        self.complaints: list[NotReady] = []
        self.again_within: list[float] = []

    @property
    def roster_changed(self) -> bool:
        return bool(self.roster != dig(self.cluster.resource, "status.members", []))

    @property
    def paused(self) -> bool:
        """Its last member stays awake while it is being replaced."""
        if self.cluster.target.replicas or len(self.roster) > 1:
            return False
        return all(e["state"] == "Member" and not self.unwanted(e["name"]) for e in self.roster)

    def named(self, *states: MemberState) -> list[str]:
        return [entry["name"] for entry in self.roster if entry["state"] in states]

    def entry(self, name: str) -> Object:
        return next(entry for entry in self.roster if entry["name"] == name)

    def enlist(self, state: MemberState) -> None:
        suffix = "".join(secrets.choice("bcdfghjklmnpqrstvwxz2456789") for _ in range(5))
        self.roster.append({"name": f"{self.cluster.name}-{suffix}", "state": state})

    def member(self, name: str) -> Object:
        return self.context.members.get(self.cluster.beside(name))

    def unwanted(self, name: str) -> bool:
        member = self.member(name)
        return name in self.doomed_claims or bool(member and is_deleting(member))

    def workload(self, name: str) -> WorkloadStatus:
        return self.context.runtime.status(self.cluster.member_workload(name))

    async def tell(self, reason: str, message: str, *, warning: bool = False) -> None:
        await self.context.shared.event(self.cluster.resource, reason, message, warning=warning)

    @contextmanager
    def complaining(self) -> Iterator[None]:
        """For what must be reported, and must not keep the cluster from healing."""
        try:
            yield
        except NotReady as complaint:
            self.complaints.append(complaint)
