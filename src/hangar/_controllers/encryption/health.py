"""Asks the plugins of every replica how they are."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress

from hangar._api import names
from hangar._controllers.context import Context
from hangar._controllers.encryption import status
from hangar._controllers.encryption.status import StatusClient
from hangar._kms.preflight import check_status
from hangar._kms.protocol import KmsError, Plugin
from hangar._kube.objects import Object, conditions_of, dig, key_of
from hangar._kube.queue import WorkQueue
from hangar._plan.conditions import Finding
from hangar._plan.encryption import health
from hangar._plan.encryption.keyring import Keyring
from hangar._plan.encryption.sidecars import port_for
from hangar._support import clock
from hangar._support.errors import Stalled
from hangar._workload import ReplicaStatus

_STARTING_SECONDS = 10


def _rolled_up(reports: list[Object]) -> Finding:
    for report in reports:
        if report["status"] != "Healthy":
            where = f"Key {report['keyID']} on replica {report['nodeName']}"
            return Finding(True, report["status"], f"{where}: {report['detail']}")
    return Finding(False, "AsExpected", "Every plugin that runs is healthy.")


class HealthController:
    def __init__(
        self, context: Context, client: StatusClient, wake: Callable[[str], None]
    ) -> None:
        self.queue = WorkQueue("kms-health", self.reconcile)
        self._context = context
        self._client = client
        self._wake = wake
        context.wake(self.queue.add, context.encryptions)
        context.keyrings.listeners.append(self.queue.add)

    async def reconcile(self, key: str) -> float | None:
        context, ring = self._context, None
        if not (encryption := context.encryptions.get(key)):
            return None
        with suppress(Stalled):  # Ready says that.
            ring = context.keyrings.of(key)
        remote = [one.number for one in ring.keys if one.remote] if ring else []
        replicas = context.runtime.status(names.tenant_workload(key)).replicas
        checks = [
            self._check(key, ring, replica, number)
            for replica in replicas
            for number in remote
            if ring and not replica.retiring and replica.has(port_for(number).name)
        ]
        reports = list(filter(None, await asyncio.gather(*checks)))
        await self._store(encryption, reports, bool(remote))
        seen = health.agreed_remote_id(context.encryptions.get(key), ring.writer if ring else 0)
        if ring and seen not in (None, ring.remote_id):
            self._wake(key)
        return health.interval_of(encryption) if remote else None

    async def _store(self, encryption: Object, reports: list[Object], in_use: bool) -> None:
        before = dig(encryption, "status.encryptionStatus.healthReports", [])
        for replica in sorted({report["nodeName"] for report in before + reports}):
            own = [report for report in reports if report["nodeName"] == replica]
            written = {"encryptionStatus": {"healthReports": own}} if own else {}
            await self._client.apply(encryption, status.reporter(replica), written)
        finding = _rolled_up(reports) if in_use else None
        was = conditions_of(encryption).get(names.KMS_DEGRADED, {})
        if finding or was:
            current = self._context.encryptions.get(key_of(encryption)) or encryption
            listed = status.own_conditions(current, {names.KMS_DEGRADED: finding})
            await self._client.apply(encryption, status.HEALTH, {"conditions": listed})
        if finding and finding.holds and was.get("status") != "True":
            await self._context.event(
                encryption, names.KMS_DEGRADED, finding.message, warning=True
            )

    async def _check(self, key: str, ring: Keyring, replica: ReplicaStatus, number: int) -> Object:
        port, verdict = port_for(number), "Error"
        component = next(one for one in replica.components if one.name == port.name)
        try:
            if not replica.runs(port.name):
                raise KmsError(f"The plugin does not run. {component.failure or ''}".strip())
            async with (
                self._context.runtime.dial(names.tenant_workload(key), replica, port) as address,
                Plugin.relayed(address, ring.relay_ca, ring.relay_identity) as plugin,
            ):
                answer, verdict = await plugin.status(), "Unhealthy"
            check_status(answer)
            found = {"status": "Healthy", "remoteKeyID": answer.key_id}
        except KmsError as error:
            young = time.time() - (component.started_at or time.time()) < _STARTING_SECONDS
            if verdict == "Error" and young and not (replica.has_served or component.failure):
                return {}
            found = {"status": verdict, "detail": str(error)[:1024]}
        return found | {
            "nodeName": replica.host_name or f"{key.partition('/')[2]}-{replica.index}",
            "keyID": str(number),
            "lastCheckedTime": clock.timestamp(clock.now()),
        }
