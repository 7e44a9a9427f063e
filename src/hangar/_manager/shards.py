"""Which shard a manager works on. Each shard has a Lease, and one manager holds at most one."""

import asyncio
import logging
import re
import time
from collections.abc import Callable, Coroutine
from typing import Any

from hangar._api import names
from hangar._controller.options import Shard
from hangar._kube.client import Client
from hangar._kube.election import LEASE_SECONDS, POLL_SECONDS, Election
from hangar._kube.models import Lease
from hangar._support.errors import HangarError
from hangar._support.tasks import until

log = logging.getLogger(__name__)

_TOTAL = "_of-"
"""In a holder's identity, before the number of shards that it works with."""


def _lease_name(number: int) -> str:
    return f"{names.MANAGER}-{number}" if number else names.MANAGER


class _Holders:
    """Those of the shards' Leases. No clock of another machine is trusted."""

    def __init__(self, hub: Client, namespace: str) -> None:
        self._hub, self._namespace = hub, namespace
        self._first_seen: dict[str, float] = {}

    async def totals(self) -> dict[str, int]:
        """By the name of each Lease that may still be held."""
        found = {}
        for lease in await self._hub.read_all(Lease, self._namespace):
            holder, version = lease.spec.holder_identity, lease.metadata.resource_version
            if holder and re.fullmatch(rf"{names.MANAGER}(-[0-9]+)?", lease.name):
                seen_at = self._first_seen.setdefault(version, time.monotonic())
                if time.monotonic() < seen_at + LEASE_SECONDS:
                    total = re.search(rf"{_TOTAL}([0-9]+)$", holder)
                    found[lease.name] = int(total[1]) if total else 1
                else:  # Or every later manager would wait for it too.
                    lease.spec.holder_identity = ""
                    await self._hub.put(Lease.KIND, lease.to_dict())
        return found


async def _until_all_agree(hub: Client, namespace: str, total: int) -> None:
    """While the number of shards changes, two managers would each take a namespace for theirs.

    Each holds its own Lease before it looks at the others', so at least one of any two waits.
    """
    holders, told = _Holders(hub, namespace), ""
    while True:
        try:
            totals = await holders.totals()
            if names.MANAGER in totals and set(totals.values()) == {total}:
                return
            cause = f"this manager has --shards={total}, and the Leases' holders have {totals}"
        except HangarError as error:
            cause = str(error)
        if told != (told := cause):
            log.warning("waiting for the other managers", extra={"cause": cause})
        await asyncio.sleep(POLL_SECONDS)


async def lead_one(
    hub: Client, namespace: str, total: int, manage: Callable[[Shard], Coroutine[Any, Any, None]]
) -> None:
    """Until it is cancelled. It stands by while every shard has a manager."""
    suffix = f"{_TOTAL}{total}" * (total > 1)
    elections = [Election(hub, f"{namespace}/{_lease_name(n)}", suffix) for n in range(total)]

    async def win_any() -> int:
        while True:
            for number, election in enumerate(elections):
                if await election.try_to_win():
                    return number
            await asyncio.sleep(POLL_SECONDS)

    async def work(number: int) -> None:
        await _until_all_agree(hub, namespace, total)
        await manage(Shard(number, total))

    try:
        while True:
            log.info("standing by")
            number = await win_any()
            await until(elections[number].hold(), work(number))
    finally:
        await asyncio.gather(*(election.resign() for election in elections))
