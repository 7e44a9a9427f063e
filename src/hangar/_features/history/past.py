"""What other features read from a journal: a past state to clone, and changes to ship."""

import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import NamedTuple

from msgspec.structs import replace

from hangar._api.tenant import Tenant
from hangar._features.history.journals import Journals, NoJournal
from hangar._features.history.net import NetChanges
from hangar._features.history.plan import head as heads
from hangar._features.history.plan.head import Mark
from hangar._features.history.plan.settings import EVENTS
from hangar._storage.base import Account
from hangar._storage.keyspace import Page, Record
from hangar._support.errors import BadInput, HangarError

_SHIPPING_SECONDS = 30 * 24 * 3600
"""How long a mark lasts from which nothing is shipped any more."""


async def _records(net: NetChanges, *, deletions: bool) -> AsyncIterator[Page]:
    for page in net.pages():
        yield [
            Record(entry.key, entry.after)
            for entry in page
            if not entry.key.startswith(EVENTS) and (deletions or entry.after is not None)
        ]


async def check_time(journals: Journals, tenant: Tenant, at: str) -> None:
    async with journals.open(tenant) as recorder:
        heads.check_time(recorder.head, heads.seconds_in(at), time.time())


async def state_at(journals: Journals, tenant: Tenant, at: str) -> AsyncIterator[Page]:
    """Without Events, and with the values as the datastore had them."""
    async with journals.open(tenant) as recorder:
        heads.check_time(recorder.head, moment := heads.seconds_in(at), time.time())
        net = await recorder.net(0, await recorder.position_at(moment))
    return _records(net, deletions=False)


class Shipment(NamedTuple):
    pages: AsyncIterator[Page]
    account: Account
    revision: int
    taken_at: str
    mark: Mark
    """The shipper counts its files in it."""


def _name(schedule: str, backup_uid: str = "") -> str:
    return f"backup:{schedule}:{backup_uid}"


async def begin_shipping(journals: Journals, tenant: Tenant, schedule: str, uid: str) -> None:
    """Before the archive's revision is read. What both have is merely written twice."""
    async with journals.open(tenant, create=True) as recorder:
        mark = Mark(recorder.position, now := time.time(), uid, now + _SHIPPING_SECONDS)
        recorder.head.marks[_name(schedule, uid)] = mark
        await recorder.flush()


async def end_shipping(journals: Journals, tenant: Tenant, schedule: str) -> None:
    with suppress(HangarError):  # The marks expire in the end.
        async with journals.loaded(tenant, create=False) as recorder:
            head = recorder.head
            head.marks = {n: m for n, m in head.marks.items() if not n.startswith(_name(schedule))}
            await recorder.journal.commit()


async def is_shipping(journals: Journals, tenant: Tenant, schedule: str, uid: str) -> bool:
    with suppress(NoJournal):
        async with journals.loaded(tenant, create=False) as recorder:
            return _name(schedule, uid) in recorder.head.marks
    return False


@asynccontextmanager
async def unshipped(
    journals: Journals, tenant: Tenant, schedule: str, uid: str
) -> AsyncIterator[Shipment | None]:
    """The net changes since the last shipment, if any. They count as shipped once this ends."""
    name, shipment = _name(schedule, uid), None
    async with journals.open(tenant) as recorder:
        marks, now = recorder.head.marks, time.time()
        if not (mark := marks.get(name)):
            raise BadInput("The tenant's journal has begun anew. Wait for the next archive.")
        for other in [
            n for n, m in marks.items() if n.startswith(_name(schedule)) and m.time < mark.time
        ]:
            del marks[other]
        mark.expires_at = now + _SHIPPING_SECONDS
        net = await recorder.net(mark.position, end := recorder.position)
        if any([page async for page in _records(net, deletions=True)]):
            # A mark of its own, as the journal may be trimmed while the file is on its way.
            marks[f"{name}:next"] = following = replace(mark, position=end)
            await recorder.flush()
            pages, account = _records(net, deletions=True), recorder.feed.account
            shipment = Shipment(
                pages, account, recorder.head.revision, heads.stamp(now), replace(following)
            )
    yield shipment
    if shipment:
        async with journals.loaded(tenant, create=False) as recorder:
            if recorder.head.marks.pop(f"{name}:next", None):
                recorder.head.marks[name] = shipment.mark
                await recorder.journal.commit()
