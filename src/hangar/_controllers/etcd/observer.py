"""Asks a cluster's members how they are, and remembers what needs no place in the hub."""

import asyncio
import math
import time
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from hangar._datastores.etcd.admin import Admin, hex_id
from hangar._datastores.etcd.connection import EtcdError, EtcdUnreachable, Login

_READY_SECONDS = 3
# One that is starting takes connections, and answers only once it has joined.
_UNREADY_SECONDS = 0.5


class Contact(NamedTuple):
    endpoint: str
    login: Login
    ready: bool


class Survey(NamedTuple):
    answers: dict[str, Any]
    """The status of each member that gave one."""
    errors: dict[str, Exception]
    listing: Sequence[Any] = ()
    """etcd's members. It is empty without quorum."""
    spokesman: str = ""
    """Who gave the listing: the leader, if that is one of ours."""

    def leads(self, name: str) -> bool:
        answer = self.answers.get(name)
        return bool(self.listing and answer and answer.leader == answer.header.member_id)

    def learns(self, name: str) -> bool:
        """By its own word. Where a status takes a password, a learner can only refuse."""
        if answer := self.answers.get(name):
            return bool(answer.isLearner)
        return "not supported for learner" in str(self.errors.get(name))

    def alarm(self, name: str) -> bool:
        return any(f"alarm:{name}" in text for a in self.answers.values() for text in a.errors)


class Observer:
    def __init__(self) -> None:
        self.contacts: Mapping[str, Contact] = {}
        self.steady = False
        """Whether the last pass found every member healthy, and nothing to change."""
        self.settled_with: object = None
        """The certificates with which it did."""
        self.defragmenting = False
        self.highest_revision = 0
        self.minor_reached_at = -math.inf
        self.relieved_at = 0
        """The revision at which a full cluster was last compacted."""
        self.strangers: list[str] = []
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
        await self._meet({})

    async def survey(self, contacts: Mapping[str, Contact], cluster_id: str | None) -> Survey:
        await self._meet(contacts)
        survey = Survey({}, {})
        await asyncio.gather(*(self._ask(name, survey, cluster_id) for name in contacts))
        led = {name: a for name, a in survey.answers.items() if a.leader and not a.isLearner}
        for name in sorted(led, key=lambda name: led[name].leader != led[name].header.member_id)[
            :1
        ]:
            try:
                listing = await self._admins[name].members(agreed=True, seconds=_READY_SECONDS)
            except (EtcdError, EtcdUnreachable) as error:
                survey.errors[name] = error
            else:
                self.highest_revision = max(a.header.revision for a in led.values())
                return survey._replace(listing=listing, spokesman=name)
        return survey

    async def _meet(self, contacts: Mapping[str, Contact]) -> None:
        self.contacts = contacts
        for name, admin in list(self._admins.items()):
            if name not in contacts or contacts[name][:2] != (admin.endpoint, admin.login):
                await self._admins.pop(name).close()
        for name in contacts.keys() - self._admins.keys():
            self._admins[name] = Admin(*contacts[name][:2])

    async def _ask(self, name: str, survey: Survey, cluster_id: str | None) -> None:
        seconds = _READY_SECONDS if self.contacts[name].ready else _UNREADY_SECONDS
        try:
            answer = await self._admins[name].status(seconds)
            if cluster_id not in (None, hex_id(answer.header.cluster_id)):
                raise EtcdError("it belongs to another cluster")
            survey.answers[name] = answer
        except EtcdError as error:
            survey.errors[name] = error
        except EtcdUnreachable as error:
            survey.errors[name] = error
            await self._admins.pop(name).close()  # A new one does not wait for its back-off.
