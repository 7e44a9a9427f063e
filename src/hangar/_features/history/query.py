"""The HistoryQuery reconciler. It reads one page from the journal into the status.

Pending -> Complete or Failed
"""

import asyncio
import re
import time
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise
from urllib.parse import quote_from_bytes, unquote_to_bytes

from hangar._api.job import COMPLETE, PENDING
from hangar._controller.job import JobOperation, JobReconciler, delete_after
from hangar._controller.operation import Step, failing
from hangar._features.encryption.cipher import Cipher
from hangar._features.history import values
from hangar._features.history.journals import Journals
from hangar._features.history.plan import head as heads
from hangar._features.history.plan import render
from hangar._features.history.plan.head import Entry
from hangar._features.history.plan.objects import NAMESPACES, Pair, is_type, selects
from hangar._features.history.plan.settings import EVENTS
from hangar._features.history.recorder import Recorder
from hangar._features.history.resource import HistoryQuery
from hangar._kube.objects import CRD, EVENT
from hangar._support.errors import BadInput

_KEPT_SECONDS = 300
_START_SECONDS = 60
"""A journal begins a little after its tenant was created, which is no gap."""
_PAGE_CHANGES = 1000
_PAGE_CHARACTERS = 100_000


@dataclass(eq=False)
class HistoryQueryReconciler(JobReconciler[HistoryQuery]):
    kind = HistoryQuery

    journals: Journals

    def operation(self, query: HistoryQuery) -> "AnswerQuery":
        return AnswerQuery(self.hub, query, self.journals)

    async def clean_up(self, query: HistoryQuery) -> float | None:
        return await delete_after(self.hub, query, _KEPT_SECONDS)


@dataclass(eq=False)
class AnswerQuery(JobOperation[HistoryQuery]):
    journals: Journals

    def steps(self) -> Mapping[str, Step]:
        return {PENDING: self._answer}

    def describe(self, phase: str) -> str:
        return "There is more." if self.job.status.continue_ else "That is all."

    async def _answer(self) -> str:
        spec, status = self.job.spec, self.job.status
        status.changes, status.diff, status.continue_ = [], "", ""
        with failing():
            tenant = self.hub.settled_tenant(self.job.beside(spec.tenant))
            async with (
                self.journals.open(tenant) as recorder,
                Cipher(self.journals.keyrings, tenant) as cipher,
            ):
                status.begins_at = heads.stamp(recorder.head.begins_at)
                if spec.output == "Diff":
                    await self._diff(recorder, cipher)
                else:
                    await self._list(recorder, cipher, tenant.created_at.timestamp())
        return COMPLETE

    async def _start(self, recorder: Recorder) -> tuple[int, float]:
        """A diff needs the state back then. A list just begins where it can."""
        spec, head = self.job.spec, recorder.head
        if spec.since:
            moment = heads.seconds_in(spec.since)
            if spec.output == "Diff":
                heads.check_time(head, moment, time.time())
            return await recorder.position_at(moment), moment
        if spec.checkpoint or spec.output == "Diff":
            mark = head.marks[heads.checkpoint_named(head, spec.tenant, spec.checkpoint)]
            return mark.position, mark.time
        return head.horizon, 0

    async def _selected(self, recorder: Recorder, cipher: Cipher, entry: Entry) -> Pair | None:
        selector, namespace = self.job.spec.object, self.job.spec.namespace
        if entry.key.startswith(EVENTS) and not (selector and is_type(selector.type, EVENT)):
            return None
        name = selector.name if selector and not is_type(selector.type, CRD) else ""
        if not all(part.encode() in entry.key for part in (name, namespace)):
            return None  # Without opening it.
        stored = (pair := await values.opened(cipher, recorder.head.prefix, entry)).either
        own = (
            stored.metadata.name if entry.key.startswith(NAMESPACES) else stored.metadata.namespace
        )
        is_wanted = namespace in ("", own) and (not selector or selects(selector, stored))
        return pair if is_wanted and not render.is_noise(pair) else None

    async def _diff(self, recorder: Recorder, cipher: Cipher) -> None:
        status, last = self.job.status, unquote_to_bytes(self.job.spec.continue_)
        net = await recorder.changed_since((await self._start(recorder))[0])
        for page in net.pages(after_key=last):
            for entry in page:
                if len(status.diff) > _PAGE_CHARACTERS:
                    status.continue_ = quote_from_bytes(last)
                    return
                if pair := await self._selected(recorder, cipher, entry):
                    status.diff += await asyncio.to_thread(render.diff, pair)
                last = entry.key
            await asyncio.sleep(0)

    async def _list(self, recorder: Recorder, cipher: Cipher, created_at: float) -> None:
        """It continues from a position, less the changes that were read after it."""
        head, status, skipped = recorder.head, self.job.status, 0
        start, since = await self._start(recorder)
        start, first = max(start, head.horizon), max(since, created_at)
        if token := self.job.spec.continue_:
            if not (parts := re.fullmatch("([0-9]{1,18})-([0-9]{1,18})", token)):
                raise BadInput("spec.continue is not from a query's status. Leave it out.")
            if (start := int(parts[1])) < head.horizon:
                raise BadInput("That part of the history has expired meanwhile. Ask again.")
            skipped = int(parts[2])
        else:
            expired = [(first, head.begins_at)] * (
                since > 0 and max(since, created_at + _START_SECONDS) < head.begins_at
            )
            gaps = [gap for gap in (*expired, *head.gaps) if gap[1] > since]
            status.changes += map(render.describe_gap, gaps)
        ends = {span.end for span in head.spans if span.end > start}
        for begin, end in pairwise(sorted({start, *ends, max(recorder.position, start)})):
            read = 0
            async for page in recorder.entries(begin, end):
                for entry in page[max(skipped - read, 0) :]:
                    if pair := await self._selected(recorder, cipher, entry):
                        status.changes.append(render.describe_change(head, entry, pair))
                read += len(page)
                if len(status.changes) >= _PAGE_CHANGES:
                    status.continue_ = f"{begin}-{read}"
                    return
                await asyncio.sleep(0)
            skipped = max(skipped - read, 0)
