"""Runs a KMS plugin for a moment where a tenant's API servers run, and apart from them."""

import asyncio
import hashlib
import os
import time
from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass

from msgspec.structs import replace

from hangar._api import names
from hangar._api.tenant import Tenant, TenantSecret
from hangar._controller.reconciler import Reconciler, Result
from hangar._controller.watches import Watch, source
from hangar._features.encryption import plan
from hangar._features.encryption.keyring import Keyring, Sample
from hangar._features.tenant.config import TenantConfig
from hangar._kms.protocol import HEALTHY, KmsError, NoAnswer, Plugin, Wrapped
from hangar._kube.model import ObjectMeta
from hangar._kube.objects import Object
from hangar._runtime.base import Runtime
from hangar._workload import Template, Workload, WorkloadStatus

_START_SECONDS = 180
_WARM_UP_SECONDS = 30
_NUMBER = 0


def sample_of(plain: bytes, wrapped: Wrapped) -> Sample:
    return Sample(hashlib.sha256(plain).digest(), *wrapped)


async def opens(plugin: Plugin, sample: Sample) -> bool:
    wrapped = Wrapped(sample.ciphertext, sample.key_id, sample.annotations)
    with suppress(KmsError):
        return sample_of(await plugin.decrypt(wrapped), wrapped) == sample
    return False


def _check_startable(status: WorkloadStatus) -> None:
    if status.failure:
        raise KmsError(status.failure)
    if (failing := status.failing) and failing.name.startswith("kms-"):
        raise KmsError(f"The plugin keeps exiting: {failing.failure}")


def _key_of(workload: str) -> str | None:
    key = names.key_in(workload)
    return key if names.is_preflight(key) and workload == names.tenant_workload(key) else None


@dataclass(eq=False)
class PluginRunner(Reconciler[TenantSecret]):
    """Each run has a Secret and a Workload. As a reconciler, this removes those of runs that have
    ended, or that an earlier manager has left."""

    kind = TenantSecret
    name = "kms-trial"

    runtime: Runtime

    def __post_init__(self) -> None:
        self._running: set[str] = set()

    def watches(self) -> Iterable[Watch]:
        yield source(self.runtime.listeners, _key_of)

    def leftovers(self) -> Iterable[str | None]:
        return map(_key_of, self.runtime.workloads())

    def manages(self, secret: TenantSecret) -> bool:
        return (
            names.is_preflight(secret.key) and secret.labels.get(names.NAME_LABEL) == secret.name
        )

    async def reconcile(self, secret: TenantSecret) -> Result:
        if again := await self.forget(secret.key):
            return again
        if secret.key not in self._running:
            await self.hub.delete(secret)
        return Result()

    async def forget(self, key: str) -> Result | None:
        is_over = names.is_preflight(key) and key not in self._running
        remains = is_over and not await self.runtime.remove(names.tenant_workload(key))
        return Result(requeue_after=5) if remains else None

    @asynccontextmanager
    async def run(
        self, tenant: Tenant, ring: Keyring, provider: Object, credentials: Mapping[str, bytes]
    ) -> AsyncIterator[Plugin]:
        """Raises KmsError if the plugin does not come up."""
        key = tenant.beside(name := f"{names.PREFLIGHT_PREFIX}{os.urandom(6).hex()}")
        image = self.hub.options.hangar_image
        plugin = plan.plugin_for(_NUMBER, provider, credentials, ring, name, image)
        pod = plan.plan_lone_pod(TenantConfig.of(tenant), name, plugin)
        pod = replace(pod, egress=tuple(plan.destinations(provider)))
        template = Template(plugin.components, plugin.files)
        workload = Workload(names.tenant_workload(key), template, on_cluster=pod)
        metadata = ObjectMeta.parse(pod.metadata | {"name": name, "namespace": tenant.namespace})
        data = {file.source[1]: file.content for file in plugin.files if file.source}
        self._running.add(key)
        try:
            await self.hub.create(TenantSecret(metadata, data))
            await self.runtime.apply(workload)
            async with AsyncExitStack() as stack:
                yield await self._connect(stack, workload.name, ring, "plugin" in provider)
        finally:
            self._running.remove(key)
            self.requeue(key)

    async def _connect(
        self, stack: AsyncExitStack, name: str, ring: Keyring, warms_up: bool
    ) -> Plugin:
        deadline, port = time.monotonic() + _START_SECONDS, plan.port_for(_NUMBER)
        while True:
            _check_startable(status := self.runtime.status(name))
            cause = status.delay or "Check its command, and that it listens on {socket}."
            if replica := next((r for r in status.replicas if r.runs(port.name)), None):
                deadline = min(deadline, time.monotonic() + _WARM_UP_SECONDS)
                async with AsyncExitStack() as attempt:
                    address = await attempt.enter_async_context(
                        self.runtime.dial(name, replica, port)
                    )
                    plugin = Plugin.relayed(address, ring.relay_ca, ring.relay_identity)
                    await attempt.enter_async_context(plugin)
                    with suppress(NoAnswer):
                        healthy = (await plugin.status()).healthz == HEALTHY
                        if healthy or not warms_up or time.monotonic() > deadline:
                            await stack.enter_async_context(attempt.pop_all())
                            return plugin
            if time.monotonic() > deadline:
                raise KmsError(f"The plugin does not answer. {cause}")
            await asyncio.sleep(0.1)
