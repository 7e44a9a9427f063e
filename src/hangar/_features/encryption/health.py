"""Asks the KMS plugins of every replica how they are."""

import asyncio
import time
from collections.abc import Iterable
from dataclasses import dataclass

from hangar._api import names
from hangar._controller.reconciler import Reconciler, Result
from hangar._controller.watches import Watch, source
from hangar._features.encryption import status
from hangar._features.encryption.keyring import Keyring
from hangar._features.encryption.keyrings import Keyrings
from hangar._features.encryption.plan import port_for
from hangar._features.encryption.resource import (
    KMS_DEGRADED,
    Encryption,
    EncryptionStatus,
    HealthReport,
    KmsStatus,
)
from hangar._features.encryption.status import StatusWriter
from hangar._kms.preflight import check_status
from hangar._kms.protocol import KmsError, Plugin
from hangar._kube.model import Condition
from hangar._runtime.base import Runtime
from hangar._support import clock
from hangar._workload import ReplicaStatus

_STARTING_SECONDS = 10


def _degraded(reports: list[HealthReport]) -> Condition:
    for report in reports:
        if report.status != "Healthy":
            message = f"Key {report.key_id} on replica {report.node_name}: {report.detail}"
            return Condition.of(KMS_DEGRADED, True, report.status, message)
    return Condition.of(KMS_DEGRADED, False, "AsExpected", "Every plugin that runs is healthy.")


@dataclass(eq=False)
class HealthReconciler(Reconciler[Encryption]):
    kind = Encryption
    name = "kms-health"

    runtime: Runtime
    keyrings: Keyrings
    writer: StatusWriter

    def watches(self) -> Iterable[Watch]:
        yield source(self.keyrings.listeners)

    async def reconcile(self, encryption: Encryption) -> Result:
        ring = self.keyrings.if_readable(key := encryption.key)
        remote = [one.number for one in ring.keys if one.remote] if ring else []
        checks = [
            self._check(encryption, ring, replica, number)
            for replica in self.runtime.status(names.tenant_workload(key)).replicas
            for number in remote
            if ring and not replica.retiring and replica.has(port_for(number).name)
        ]
        reports = list(filter(None, await asyncio.gather(*checks)))
        for name in sorted({report.node_name for report in encryption.health_reports + reports}):
            own = KmsStatus([report for report in reports if report.node_name == name])
            await self.writer.apply(
                encryption, status.reporter(name), EncryptionStatus(encryption_status=own)
            )
        degraded = _degraded(reports) if remote else None
        await self.writer.set_condition(encryption, status.HEALTH, KMS_DEGRADED, degraded)
        encryption.status.encryption_status.health_reports = reports
        if ring and encryption.agreed_remote_id(ring.writer) not in (None, ring.remote_id):
            self.hub.requeue(Encryption, key)
        return Result(requeue_after=encryption.spec.health_interval_seconds if remote else None)

    async def _check(
        self, encryption: Encryption, ring: Keyring, replica: ReplicaStatus, number: int
    ) -> HealthReport | None:
        """None for a plugin that is still starting."""
        port, name = port_for(number), replica.host_name or f"{encryption.name}-{replica.index}"
        component = next(one for one in replica.components if one.name == port.name)
        report = HealthReport(name, str(number), "Error", "")
        try:
            if not replica.runs(port.name):
                raise KmsError(f"The plugin does not run. {component.failure or ''}".strip())
            async with (
                self.runtime.dial(names.tenant_workload(encryption.key), replica, port) as address,
                Plugin.relayed(address, ring.relay_ca, ring.relay_identity) as plugin,
            ):
                answer, report.status = await plugin.status(), "Unhealthy"
            check_status(answer)
            report.status, report.remote_key_id = "Healthy", answer.key_id
        except KmsError as error:
            young = time.time() - (component.started_at or time.time()) < _STARTING_SECONDS
            if (
                report.status == "Error"
                and young
                and not (replica.has_served or component.failure)
            ):
                return None
            report.detail = str(error)[:1024]
        report.last_checked_time = clock.timestamp(clock.now())
        return report
