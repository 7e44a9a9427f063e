"""Writes the difference between a tenant and an earlier position of its journal."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from hangar._api.tenant import Tenant
from hangar._features.encryption.cipher import Cipher
from hangar._features.history import values
from hangar._features.history.journals import Journals
from hangar._features.history.net import NetChanges
from hangar._features.history.plan import writes as plan
from hangar._features.history.plan.objects import Pair
from hangar._features.history.plan.own_encryption import OwnEncryption
from hangar._features.history.plan.selection import Selection
from hangar._features.history.plan.writes import Write
from hangar._features.history.recorder import Recorder
from hangar._features.history.resource import Selector
from hangar._features.history.settling import Replicas
from hangar._storage.keyspace import Record

_MAX_ROUNDS = 8
_CONTROLLER_SECONDS = 10
_PAGE = 256


class Plan(NamedTuple):
    writes: list[Write]
    revived: set[str]
    """The UIDs of the objects that have been deleted."""
    selection: Selection | None
    net: NetChanges
    recorder: Recorder
    own_encryption: OwnEncryption


@dataclass(eq=False)
class Rewind:
    journals: Journals
    tenant: Tenant
    cipher: Cipher
    position: int
    only: Sequence[Selector]
    written: set[bytes] = field(default_factory=set)
    has_stale_caches: bool = False

    async def plan(self, recorder: Recorder) -> Plan:
        selection = Selection(self.only) if self.only else None
        net = await recorder.changed_since(self.position)
        found = Plan([], set(), selection, net, recorder, OwnEncryption(self.tenant))
        for page in found.net.pages():
            pairs = [await values.opened(self.cipher, recorder.head.prefix, one) for one in page]
            pairs = list(filter(None, map(selection.narrow, pairs))) if selection else pairs
            evidence = await self._evidence(recorder, pairs)
            for pair in pairs:
                known = filter(None, map(evidence.get, plan.evidence_for(pair.key)))
                if write := plan.plan_write(pair, next(known, None)):
                    found.writes.append(write)
                    found.own_encryption.note(pair)
                    found.revived.update([write.uid] * (write.puts and not pair.is_same_object))
        return found

    async def run(self, replicas: Replicas, first: Plan | None) -> list[str]:
        """Controllers and clients act on what they saw before, so it writes until they have ended.

        Returns the objects that they keep changing, as they would have at that position too.
        """
        current, earlier = first or await self._plan_anew(), set[bytes]()
        for number in range(_MAX_ROUNDS):
            keys = {write.key for write in current.writes}
            if not keys or (keys <= earlier and not current.revived):
                break
            if not await replicas.await_caches(await self._write(current)):
                self.has_stale_caches = True
                return []
            await replicas.await_controllers(_CONTROLLER_SECONDS)
            earlier |= keys if number else set()
            current = await self._plan_anew()
        return [write.title for write in current.writes if write.path]

    async def _plan_anew(self) -> Plan:
        async with self.journals.open(self.tenant) as recorder:
            return await self.plan(recorder)

    async def _evidence(self, recorder: Recorder, pairs: list[Pair]) -> dict[bytes, bytes | None]:
        keys = list({key for pair in pairs for key in plan.evidence_for(pair.key)})
        stored = await recorder.feed.keyspace.values(keys) if keys else []
        return {
            record.key: (await self.cipher.plain(record, recorder.head.prefix)).value
            for record in map(Record, keys, stored)
        }

    async def _write(self, current: Plan) -> list[tuple[Write, int]]:
        """Returns each with its revision."""
        done: list[tuple[Write, int]] = []
        async with self.journals.feeds.use(self.tenant) as feed:
            prefix = feed.account.key_prefix
            for wave in plan.waves(current.writes):
                for at in range(0, len(wave), _PAGE):
                    writes, page = [], []
                    for write, puts in wave[at : at + _PAGE]:
                        value = write.value or current.net.before(write.key) if puts else None
                        if value is not None or not puts:  # Otherwise it is back already.
                            writes.append(write)
                            record = Record(write.key, value, write.ttl)
                            page.append(await self.cipher.plain(record, prefix))
                    current.recorder.expect(page := await self.cipher.sealed(page, prefix))
                    done += zip(writes, await feed.keyspace.put(page), strict=True)
        self.written.update(write.key for write, _ in done if write.path or not write.ttl)
        return done
