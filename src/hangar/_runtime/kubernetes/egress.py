"""Makes a NetworkPolicy of the addresses that a Workload's pods must reach."""

import time
from collections.abc import Sequence

from hangar._kube.client import Client
from hangar._kube.models import Service
from hangar._kube.objects import Object
from hangar._runtime.kubernetes import network_policy
from hangar._workload import OnCluster

_FRESH_SECONDS = 30


class Egress:
    def __init__(self, hub: Client, extra_rules: Sequence[Object]) -> None:
        self._hub = hub
        self._extra_rules = extra_rules
        self._services: dict[str, Service | None] = {}
        self._stale_at = 0.0

    async def policy(self, key: str, pods: OnCluster) -> Object:
        rules = []
        for destination in pods.egress:
            named = network_policy.service_named_by(destination.host, key.partition("/")[0])
            rules.append(
                network_policy.rule_for(destination, await self._service(named) if named else None)
            )
        return network_policy.plan_policy(key, pods, [*rules, *self._extra_rules])

    async def _service(self, key: str) -> Service | None:
        """Most tenants ask for the same few."""
        if time.monotonic() > self._stale_at:
            self._services, self._stale_at = {}, time.monotonic() + _FRESH_SECONDS
        if key in self._services:
            return self._services[key]
        found = self._services[key] = await self._hub.read(Service, key)
        return found
