"""Members of Groups, and tasks, as pods of their own."""

import asyncio
import time
from collections.abc import Callable, Sequence

from hangar._api import names
from hangar._api.names import key_in
from hangar._kube import objects
from hangar._kube.client import Client
from hangar._kube.informer import Informer
from hangar._kube.merge import with_removals
from hangar._kube.objects import (
    Object,
    annotations_of,
    beside,
    dig,
    is_deleting,
    key_of,
    labels_of,
)
from hangar._kube.verbs import ApiError
from hangar._plan.ownership import check_ours, still_there
from hangar._runtimes.base import ClaimStatus
from hangar._runtimes.kubernetes import pod, status
from hangar._runtimes.kubernetes.deployment import REVISION
from hangar._runtimes.kubernetes.keeper import Keeper, kept_metadata
from hangar._runtimes.kubernetes.tunnels import Tunnels
from hangar._support.address import Address
from hangar._support.errors import Stalled, Waiting
from hangar._support.quantity import bytes_in
from hangar._workload import Group, Outcome, Tool, Workload, WorkloadStatus

_OURS = "=".join(names.ETCD_MANAGED)
_SIZE = "spec.resources.requests.storage"
_ASK_AGAIN_SECONDS = 600


class KubernetesStatefulRuntime:
    def __init__(self, hub: Client, tasks: asyncio.TaskGroup, tunnels: Tunnels) -> None:
        self.listeners: list[Callable[[str], None]] = []
        self._hub = hub
        self._tasks = tasks
        self._tunnels = tunnels
        self._keeper = Keeper(hub)
        self._pods = Informer(hub, objects.POD, _OURS, status.trimmed)
        self._claims = Informer(hub, objects.VOLUME_CLAIM, _OURS)
        self._fronts = {
            kind.name: Informer(hub, kind, _OURS)
            for kind in (objects.SERVICE, objects.DISRUPTION_BUDGET)
        }
        self._revisions: dict[str, str] = {}
        self._refusals: dict[str, tuple[str, float]] = {}

    async def start(self) -> None:
        informers = [self._pods, self._claims, *self._fronts.values()]
        for informer in informers:
            informer.listeners.append(self._on_change)
            self._tasks.create_task(informer.run())
        for informer in informers:
            await informer.synced.wait()

    def workloads(self) -> list[str]:
        marks = (annotations_of(found).get(pod.WORKLOAD) for found in self._pods.objects.values())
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
            await self._keeper.ensure(self._fronts[wanted["kind"]], marked)
        await self._prune(group.name, keep=group.objects)
        service = group.objects[1]
        return Address(_host_of(service), service["spec"]["ports"][0]["port"])

    async def locate(self, group: Group, name: str, ports: dict[str, int]) -> dict[str, Address]:
        host = f"{key_in(name).partition('/')[2]}.{_host_of(group.objects[0])}"
        return {port: Address(host, number) for port, number in ports.items()}

    async def keep_claim(self, claim: Object) -> ClaimStatus:
        key, kind = key_of(claim), self._claims.kind
        current = self._claims.get(key) or self._claims.remember(
            await self._hub.create(kind, claim)
        )
        if is_deleting(current):
            return ClaimStatus(doomed=True)
        if bytes_in(dig(current, _SIZE)) < bytes_in(dig(claim, _SIZE)):
            refusal, until = self._refusals.get(key, (None, 0))
            if time.monotonic() < until:
                return ClaimStatus(shortfall=refusal)
            try:
                changes = {"spec": {"resources": claim["spec"]["resources"]}}
                self._claims.remember(await self._hub.patch(kind, key, changes))
            except ApiError as error:
                if error.code not in (403, 422):
                    raise
                refusal = str(error).partition("\n")[0]
                self._refusals[key] = refusal, time.monotonic() + _ASK_AGAIN_SECONDS
                return ClaimStatus(shortfall=refusal)
        return ClaimStatus()

    async def claims(self, namespace: str) -> list[str]:
        listed = await self._hub.list(self._claims.kind, namespace, labelSelector=_OURS)
        return [claim["metadata"]["name"] for claim in listed["items"] if not is_deleting(claim)]

    async def erase_claim(self, key: str) -> None:
        self._refusals.pop(key, None)
        if claim := self._claims.get(key):
            await self._keeper.discard(self._claims, claim)

    async def apply(self, workload: Workload) -> None:
        wanted = pod.render(workload)
        self._revisions[workload.name] = annotations_of(wanted)[REVISION]
        if not workload.replicas or status.has_ended(self._pod(workload.name)):
            await self.stop(workload.name)
        elif not is_deleting(current := await self._ensure(wanted)):
            await self._relabel(current, wanted)

    async def restart(self, name: str) -> None:
        """The next `apply` makes the new pod."""
        await self.stop(name)

    async def stop(self, name: str) -> None:
        if (current := self._pod(name)) and not is_deleting(current):
            key, uid = key_of(current), current["metadata"]["uid"]
            if is_deleting(ending := await self._hub.delete(objects.POD, key, uid) or current):
                self._pods.remember(ending)

    async def reach(self, name: str, port: int) -> Address:
        if not (ip := dig(self._pod(name), "status.podIP")):
            raise Waiting(
                "Starting", f"Waiting for pod {key_in(name)} to have an address.", retry_after=1
            )
        return await self._tunnels.reach(name, key_in(name), Address(ip, port))

    async def run(self, task: Workload) -> Outcome | None:
        if not (wanted := pod.render(task))["spec"]["containers"][0]["image"]:
            message = "This runs in a pod with Hangar's image. Give the manager --operator-image."
            raise Stalled("NoImage", message, retry_after=60)
        if is_deleting(current := await self._ensure(wanted)):
            raise still_there(current)
        return status.outcome_of(current)

    async def remove(self, name: str) -> bool:
        """A claim lasts until its pod has gone, so there is no need to wait for that."""
        self._revisions.pop(name, None)
        self._tunnels.close(name)
        await self.stop(name)
        await self._prune(name, keep=())
        return True

    def _pod(self, name: str) -> Object:
        found = self._pods.get(key_in(name))
        return found if annotations_of(found).get(pod.WORKLOAD) == name else {}

    async def _ensure(self, wanted: Object) -> Object:
        key = key_of(wanted)
        if current := self._pods.get(key) or await self._hub.get(objects.POD, key):
            check_ours(current, wanted)
            return current
        return self._pods.remember(await self._hub.create(objects.POD, wanted))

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
        for kind, informer in self._fronts.items():
            for key, found in list(informer.objects.items()):
                if annotations_of(found).get(pod.WORKLOAD) == name and (kind, key) not in kept:
                    await self._keeper.discard(informer, found)

    def _on_change(self, before: Object, after: Object) -> None:
        resource = after or before
        cluster = labels_of(resource).get(names.ETCD_CLUSTER_LABEL)
        group = names.workload("etcd", beside(resource, cluster))
        for listener in self.listeners:
            listener(annotations_of(resource).get(pod.WORKLOAD, group))


def _host_of(service: Object) -> str:
    return f"{service['metadata']['name']}.{service['metadata']['namespace']}.svc"
