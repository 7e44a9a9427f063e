"""Asks a cluster's members how they are, and remembers what needs no place in the hub."""

import asyncio
import math
import time
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from hangar._storage.etcd.admin import Admin, hex_id
from hangar._storage.etcd.connection import Login
from hangar._storage.etcd.errors import EtcdError, EtcdUnreachable, IsLearner

_READY_SECONDS = 3
# One that is starting takes connections, and answers only once it has joined.
_UNREADY_SECONDS = 0.5


class Contact(NamedTuple):
    endpoint: str
    login: Login
    ready: bool


class Answers(NamedTuple):
    statuses: dict[str, Any]
    """The status of each member that gave one."""
    errors: dict[str, EtcdError | EtcdUnreachable]
    listing: Sequence[Any] = ()
    """etcd's members. It is empty without quorum."""
    leader: str = ""
    """Who gave the listing: the leader, if that is one of ours."""

    def leads(self, name: str) -> bool:
        answer = self.statuses.get(name)
        return bool(self.listing and answer and answer.leader == answer.header.member_id)

    def learns(self, name: str) -> bool:
        """By its own word. Where a status takes a password, a learner can only refuse."""
        if answer := self.statuses.get(name):
            return bool(answer.isLearner)
        return isinstance(self.errors.get(name), IsLearner)

    def alarm(self, name: str) -> bool:
        return any(f"alarm:{name}" in text for a in self.statuses.values() for text in a.errors)


class Monitor:
    def __init__(self) -> None:
        self.contacts: Mapping[str, Contact] = {}
        self.steady = False
        """Whether the last reconcile found every member healthy, and nothing to change."""
        self.settled_with: object = None
        """The certificates with which it did."""
        self.defragmenting = False
        self.highest_revision = 0
        self.minor_reached_at = -math.inf
        self.relieved_at = 0
        """The revision at which a full cluster was last compacted."""
        self.unmanaged: list[str] = []
        """Members that were added by hand, as an initial cluster has them."""
        self._since: dict[str, float] = {}
        self._admins: dict[str, Admin] = {}

    def lasted(self, what: str, holds: object = True) -> float:
        """For how long this has held at every look."""
        if not holds:
            self._since.pop(what, None)
            return 0
        return time.monotonic() - self._since.setdefault(what, time.monotonic())

    def may_try(self, what: str, every: float) -> bool:
        if time.monotonic() - self._since.get(what, -math.inf) < every:
            return False
        self._since[what] = time.monotonic()
        return True

    def admin(self, name: str) -> Admin:
        return self._admins[name]

    async def close(self) -> None:
        await self._connect({})

    async def ask(self, contacts: Mapping[str, Contact], cluster_id: str | None) -> Answers:
        await self._connect(contacts)
        answers = Answers({}, {})
        await asyncio.gather(*(self._ask(name, answers, cluster_id) for name in contacts))
        led = {name: a for name, a in answers.statuses.items() if a.leader and not a.isLearner}
        leader_first = sorted(led, key=lambda name: led[name].leader != led[name].header.member_id)
        for name in leader_first[:1]:
            try:
                listing = await self._admins[name].members(agreed=True, seconds=_READY_SECONDS)
            except (EtcdError, EtcdUnreachable) as error:
                answers.errors[name] = error
            else:
                self.highest_revision = max(a.header.revision for a in led.values())
                return answers._replace(listing=listing, leader=name)
        return answers

    async def _connect(self, contacts: Mapping[str, Contact]) -> None:
        self.contacts = contacts
        for name, admin in list(self._admins.items()):
            if name not in contacts or contacts[name][:2] != (admin.endpoint, admin.login):
                await self._admins.pop(name).close()
        for name in contacts.keys() - self._admins.keys():
            self._admins[name] = Admin(*contacts[name][:2])

    async def _ask(self, name: str, answers: Answers, cluster_id: str | None) -> None:
        seconds = _READY_SECONDS if self.contacts[name].ready else _UNREADY_SECONDS
        try:
            answer = await self._admins[name].status(seconds)
            if cluster_id not in (None, hex_id(answer.header.cluster_id)):
                raise EtcdError("it belongs to another cluster")
            answers.statuses[name] = answer
        except EtcdError as error:
            answers.errors[name] = error
        except EtcdUnreachable as error:
            answers.errors[name] = error
            await self._admins.pop(name).close()  # A new one does not wait for its back-off.
