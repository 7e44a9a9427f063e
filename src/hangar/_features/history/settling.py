"""Waiting until a tenant's processes have taken in what was written past them."""

import asyncio
import re
import time
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from functools import partial
from typing import Self

from hangar._api.tenant import Tenant
from hangar._controller.hub import HubClient
from hangar._features.history.plan.objects import CRDS
from hangar._features.history.plan.writes import Write
from hangar._features.tenant.client import connect_to_replicas
from hangar._features.tenant.plan.control_plane import (
    API_SERVER,
    CONTROLLER_MANAGER,
    CONTROLLER_MANAGER_PORT,
)
from hangar._kube import discovery
from hangar._kube.client import Client
from hangar._kube.verbs import ApiError, Request, Unreachable, target
from hangar._runtime.base import Runtime
from hangar._support.tasks import mapped, together
from hangar._workload import Port

_CACHE_SECONDS = 30
_CHECKS_AT_ONCE = 64
_POLICIES = (b"validatingadmissionpolic", b"mutatingadmissionpolic")
_POLICY_SECONDS = 1.2
"""An API server compiles changed admission policies once a second, and does not tell when."""
_QUEUE = re.compile(
    rb'^workqueue_(adds_total|depth|work_duration_seconds_count){name="([^"]*)"} (\S+)',
    re.MULTILINE,
)


async def _polled(check: Callable[[], Awaitable[bool]], seconds: float) -> bool:
    """A process that does not answer has no stale cache to serve from."""
    deadline, pause = time.monotonic() + seconds, 0.002
    try:
        while not await check():
            if time.monotonic() > deadline:
                return False
            await asyncio.sleep(pause := min(pause * 1.5, 0.2))
    except Unreachable:
        pass
    return True


async def _has_reached(client: Client, path: str, revision: int) -> bool:
    try:
        await client.send(Request("GET", target(path, resourceVersion=revision), missing_ok=True))
    except ApiError as error:
        return error.code not in (429, 504)
    return True


async def _discovers(client: Client, crds: Mapping[str, frozenset[str]]) -> bool:
    listed: dict[str, set[str]] = {name: set() for name in crds}
    answer = await client.send(Request("GET", "/apis", accept=discovery.AGGREGATED))
    for kind, _ in discovery.served_in(answer):
        listed.get(f"{kind.plural}.{kind.group}", set()).add(kind.api_version.partition("/")[2])
    return "items" not in answer or listed == crds


async def _busy_queues(client: Client) -> set[bytes]:
    """Those with an item that a worker has taken and not finished."""
    taken: Counter[bytes] = Counter()
    try:
        metrics = await client.text("/metrics")
    except ApiError:
        return set()
    for metric, name, count in _QUEUE.findall(metrics):
        taken[name] += int(float(count)) * (1 if metric == b"adds_total" else -1)
    return set(+taken)


class Replicas:
    """Of a tenant that is stopped or asleep there are none, and so nothing to wait for."""

    def __init__(self, clients: Mapping[str, Sequence[Client]]) -> None:
        self._servers, self._controllers = clients[API_SERVER], clients[CONTROLLER_MANAGER]

    @classmethod
    @asynccontextmanager
    async def of(cls, hub: HubClient, runtime: Runtime, tenant: Tenant) -> AsyncIterator[Self]:
        ports = (
            Port(API_SERVER, tenant.spec.network_profile.port),
            Port(CONTROLLER_MANAGER, CONTROLLER_MANAGER_PORT),
        )
        async with connect_to_replicas(hub, runtime, tenant.key, ports) as clients:
            yield cls(clients)

    async def await_caches(self, written: Sequence[tuple[Write, int]]) -> bool:
        """Whether each API server's watch caches, discovery and admission policies followed."""
        last = {
            write.key.rsplit(b"/", 1 + ("/namespaces/" in write.path))[0]: (write.path, revision)
            for write, revision in sorted(written, key=lambda pair: pair[1])
            if write.path and revision
        }
        crds = {
            w.key[len(CRDS) :].decode(): w.served for w, _ in written if w.key.startswith(CRDS)
        }
        checks = [
            partial(_has_reached, server, *place)
            for server in self._servers
            for place in last.values()
        ] + [partial(_discovers, server, crds) for server in self._servers if crds]
        followed = await mapped(partial(_polled, seconds=_CACHE_SECONDS), checks, _CHECKS_AT_ONCE)
        if self._servers and any(write.key.startswith(_POLICIES) for write, _ in written):
            await asyncio.sleep(_POLICY_SECONDS)
        return all(followed)

    async def await_controllers(self, seconds: float) -> None:
        """Until each has been idle once. One may be halfway through emptying a namespace."""

        async def wait(client: Client) -> None:
            busy: set[bytes] | None = None

            async def is_idle() -> bool:
                nonlocal busy
                now = await _busy_queues(client)
                return not (busy := now if busy is None else busy & now)

            await _polled(is_idle, seconds)

        await together(map(wait, self._controllers))
