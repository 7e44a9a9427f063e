"""Runs a plugin for a moment where a tenant's API servers run, and apart from them."""

import asyncio
import hashlib
import os
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, suppress

from hangar._api import names
from hangar._kms.protocol import HEALTHY, KmsError, NoAnswer, Plugin, Wrapped
from hangar._kube.client import Client
from hangar._kube.informer import Informer
from hangar._kube.objects import SECRET, Object, beside, encode_data, key_of, labels_of
from hangar._kube.queue import WorkQueue
from hangar._plan.encryption import sidecars
from hangar._plan.encryption.keyring import Keyring, Sample
from hangar._plan.pods import plan_trial_pod
from hangar._plan.tenant import Tenant
from hangar._runtimes.base import Runtime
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


class Trials:
    def __init__(self, hub: Client, runtime: Runtime, secrets: Informer, image: str) -> None:
        self.queue = WorkQueue("kms-trial", self._remove)
        """Removes those that have ended, or that an earlier manager has left."""
        self._hub = hub
        self._runtime = runtime
        self._image = image
        self._running: set[str] = set()
        runtime.listeners.append(self.on_workload)
        secrets.listeners.append(self._on_secret)

    @asynccontextmanager
    async def run(
        self, tenant: Object, ring: Keyring, provider: Object, credentials: Mapping[str, bytes]
    ) -> AsyncIterator[Plugin]:
        """Raises KmsError if the plugin does not come up."""
        name = f"{names.TRIAL_PREFIX}{os.urandom(6).hex()}"
        key = beside(tenant, name)
        plugin = sidecars.plugin_for(_NUMBER, provider, credentials, ring, name, self._image)
        pod = plan_trial_pod(Tenant.of(tenant), name, plugin)
        workload = Workload(
            names.tenant_workload(key), Template(plugin.components, plugin.files), on_cluster=pod
        )
        data = encode_data({file.source[1]: file.content for file in plugin.files if file.source})
        self._running.add(key)
        try:
            await self._hub.create(SECRET, SECRET.new(key, pod.metadata, data=data))
            await self._runtime.apply(workload)
            async with AsyncExitStack() as stack:
                yield await self._connect(stack, workload.name, ring, "plugin" in provider)
        finally:
            self._running.remove(key)
            self.queue.add(key)

    async def _connect(
        self, stack: AsyncExitStack, name: str, ring: Keyring, warms_up: bool
    ) -> Plugin:
        deadline, port = time.monotonic() + _START_SECONDS, sidecars.port_for(_NUMBER)
        while True:
            _check_startable(status := self._runtime.status(name))
            cause = status.delay or "Check its command, and that it listens on {socket}."
            if replica := next((r for r in status.replicas if r.runs(port.name)), None):
                deadline = min(deadline, time.monotonic() + _WARM_UP_SECONDS)
                async with AsyncExitStack() as attempt:
                    address = await attempt.enter_async_context(
                        self._runtime.dial(name, replica, port)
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

    def on_workload(self, name: str) -> None:
        if name == names.tenant_workload(key := names.key_in(name)):
            self._sweep(key)

    def _on_secret(self, _: Object, secret: Object) -> None:
        if secret and labels_of(secret).get(names.NAME_LABEL) == secret["metadata"]["name"]:
            self._sweep(key_of(secret))

    def _sweep(self, key: str) -> None:
        if names.is_trial(key) and key not in self._running:
            self.queue.add(key)

    async def _remove(self, key: str) -> float | None:
        if not await self._runtime.remove(names.tenant_workload(key)):
            return 5
        await self._hub.delete(SECRET, key)
        return None
