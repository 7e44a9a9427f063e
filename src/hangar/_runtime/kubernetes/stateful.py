"""Members of Groups, and tasks, as pods of their own."""

import asyncio
import time
from collections.abc import Callable, Sequence
from typing import Any

from hangar._api import names
from hangar._api.names import key_in
from hangar._api.ownership import check_ours, still_there
from hangar._kube import objects
from hangar._kube.client import Client
from hangar._kube.informer import Informer
from hangar._kube.merge import with_removals
from hangar._kube.model import Resource
from hangar._kube.models import PersistentVolumeClaim, Pod, Service
from hangar._kube.objects import (
    Object,
    annotations_of,
    is_deleting,
    key_of,
    labels_of,
)
from hangar._kube.verbs import ApiError
from hangar._runtime.base import ClaimStatus
from hangar._runtime.kubernetes import pod, status
from hangar._runtime.kubernetes.deployment import REVISION
from hangar._runtime.kubernetes.keeper import Keeper, kept_metadata
from hangar._runtime.kubernetes.tunnels import Tunnels
from hangar._support.address import Address
from hangar._support.errors import Stalled, Waiting
from hangar._support.quantity import bytes_in
from hangar._workload import Group, Outcome, Tool, Workload, WorkloadStatus

_OURS = names.ETCD_SELECTOR
_ASK_AGAIN_SECONDS = 600


class KubernetesStatefulRuntime:
    def __init__(self, hub: Client, tasks: asyncio.TaskGroup, tunnels: Tunnels) -> None:
        self.listeners: list[Callable[[str], None]] = []
        self._hub = hub
        self._tasks = tasks
        self._tunnels = tunnels
        self._keeper = Keeper(hub)
        self._pods = Informer(hub, Pod.KIND, status.trimmed, _OURS)
        self._claims = Informer(hub, objects.VOLUME_CLAIM, PersistentVolumeClaim.parse, _OURS)
        self._around = {
            kind.name: Informer[Object](hub, kind, dict, _OURS)
            for kind in (objects.SERVICE, objects.DISRUPTION_BUDGET)
        }
        self._revisions: dict[str, str] = {}
        self._refusals: dict[str, tuple[str, float]] = {}

    async def start(self) -> None:
        informers: list[Informer[Any]] = [self._pods, self._claims, *self._around.values()]
        for informer in informers:
            informer.listeners.append(self._on_change)
            self._tasks.create_task(informer.run())
        for informer in informers:
            await informer.synced.wait()

    def workloads(self) -> list[str]:
        marks = (found.annotations.get(pod.WORKLOAD) for found in self._pods.objects.values())
        return list(filter(None, marks))

    def status(self, name: str) -> WorkloadStatus:
        return status.lone_status_of(self._pod(name), self._revisions.get(name, ""))

    def ignored(self, workload: Workload) -> dict[str, list[str]]:
        return {}

    def prepare(self, name: str, tools: Sequence[Tool]) -> None:
        """Nodes pull their own."""

    async def expose(self, group: Group) -> Address:
        for wanted in group.objects:
            annotations = annotations_of(wanted) | {pod.WORKLOAD: group.name}
            marked = wanted | {"metadata": wanted["metadata"] | {"annotations": annotations}}
            await self._keeper.ensure(self._around[wanted["kind"]], marked)
        await self._prune(group.name, keep=group.objects)
        service = Service.parse(group.objects[1])
        return Address(_host_of(service), service.spec.ports[0].port)

    async def locate(self, group: Group, name: str, ports: dict[str, int]) -> dict[str, Address]:
        host = f"{key_in(name).partition('/')[2]}.{_host_of(Service.parse(group.objects[0]))}"
        return {port: Address(host, number) for port, number in ports.items()}

    async def keep_claim(self, claim: Object) -> ClaimStatus:
        key, kind, wanted = key_of(claim), self._claims.kind, PersistentVolumeClaim.parse(claim)
        current = self._claims.get(key) or wanted.parse(
            self._claims.remember(await self._hub.create(kind, claim))
        )
        size, asked = (one.spec.resources.requests["storage"] for one in (current, wanted))
        held = ClaimStatus(
            current.is_deleting, capacity=bytes_in(current.status.capacity.get("storage", size))
        )
        if held.doomed or bytes_in(size) >= bytes_in(asked):
            return held
        refusal, until = self._refusals.get(key, (None, 0))
        if time.monotonic() < until:
            return held._replace(shortfall=refusal)
        try:
            changes = {"spec": {"resources": wanted.spec.resources.to_dict()}}
            self._claims.remember(await self._hub.patch(kind, key, changes))
        except ApiError as error:
            if error.code not in (403, 422):
                raise
            refusal = str(error).partition("\n")[0]
            self._refusals[key] = refusal, time.monotonic() + _ASK_AGAIN_SECONDS
            return held._replace(shortfall=refusal)
        return held

    async def claims(self, namespace: str) -> list[str]:
        listed = await self._hub.read_all(PersistentVolumeClaim, namespace, labelSelector=_OURS)
        return [claim.name for claim in listed if not claim.is_deleting]

    async def erase_claim(self, key: str) -> None:
        self._refusals.pop(key, None)
        if (claim := self._claims.get(key)) and not claim.is_deleting:
            await self._hub.delete(claim.KIND, key, claim.uid)

    async def apply(self, workload: Workload) -> None:
        wanted, current = pod.render(workload), self._pod(workload.name)
        self._revisions[workload.name] = annotations_of(wanted)[REVISION]
        if not workload.replicas or (current and status.has_ended(current)):
            await self.stop(workload.name)
        elif not (current := await self._ensure(wanted)).is_deleting:
            await self._relabel(current.to_dict(), wanted)

    async def restart(self, name: str) -> None:
        """The next `apply` makes the new pod."""
        await self.stop(name)

    async def stop(self, name: str) -> None:
        if (current := self._pod(name)) and not current.is_deleting:
            ending = await self._hub.delete(Pod.KIND, current.key, current.uid)
            if ending and is_deleting(ending):
                self._pods.remember(ending)

    async def reach(self, name: str, port: int) -> Address:
        if not ((current := self._pod(name)) and (ip := current.status.pod_ip)):
            raise Waiting(
                "Starting", f"Waiting for pod {key_in(name)} to have an address.", retry_after=1
            )
        return await self._tunnels.reach(name, key_in(name), Address(ip, port))

    async def run(self, task: Workload) -> Outcome | None:
        if not (wanted := pod.render(task))["spec"]["containers"][0]["image"]:
            message = "This runs in a pod with Hangar's image. Give the manager --operator-image."
            raise Stalled("NoImage", message, retry_after=60)
        if (current := await self._ensure(wanted)).is_deleting:
            raise still_there(current.to_dict())
        return status.outcome_of(current)

    async def remove(self, name: str) -> bool:
        """A claim lasts until its pod has gone, so there is no need to wait for that."""
        self._revisions.pop(name, None)
        self._tunnels.close(name)
        await self.stop(name)
        await self._prune(name, keep=())
        return True

    def _pod(self, name: str) -> Pod | None:
        found = self._pods.get(key_in(name))
        return found if found and found.annotations.get(pod.WORKLOAD) == name else None

    async def _ensure(self, wanted: Object) -> Pod:
        if current := self._pods.get(key := key_of(wanted)) or await self._hub.read(Pod, key):
            check_ours(current.to_dict(), wanted)
            return current
        return Pod.parse(self._pods.remember(await self._hub.create(Pod.KIND, wanted)))

    async def _relabel(self, current: Object, wanted: Object) -> None:
        """All that can change in a running pod. It keeps the revision that it was made with."""
        wanted["metadata"]["annotations"][REVISION] = annotations_of(current).get(REVISION, "")
        metadata = kept_metadata(current, wanted)
        parts = {"labels": labels_of(current), "annotations": annotations_of(current)}
        if metadata != current["metadata"]:
            changes = {part: with_removals(held, metadata[part]) for part, held in parts.items()}
            changes |= {field: metadata[field] for field in ("uid", "ownerReferences")}
            patched = await self._hub.patch(objects.POD, key_of(current), {"metadata": changes})
            self._pods.remember(patched)

    async def _prune(self, name: str, keep: Sequence[Object]) -> None:
        kept = {(wanted["kind"], key_of(wanted)) for wanted in keep}
        for kind, informer in self._around.items():
            for key, found in list(informer.objects.items()):
                if annotations_of(found).get(pod.WORKLOAD) == name and (kind, key) not in kept:
                    await self._keeper.discard(informer, found)

    def _on_change(
        self, before: Resource | Object | None, after: Resource | Object | None
    ) -> None:
        found = after or before or {}
        resource = Resource.parse(found) if isinstance(found, dict) else found
        group = names.workload(
            "etcd", resource.beside(resource.labels.get(names.ETCD_CLUSTER_LABEL, ""))
        )
        for listener in self.listeners:
            listener(resource.annotations.get(pod.WORKLOAD, group))


def _host_of(service: Service) -> str:
    return f"{service.name}.{service.namespace}.svc"
