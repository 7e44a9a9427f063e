"""The base classes of controllers. Fetching, queueing, finalizers and status are done here."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, NamedTuple

from hangar._controller.hub import HubClient, hub_refusals
from hangar._controller.queue import WorkQueue
from hangar._controller.watches import Watch, spec_changed, watches
from hangar._kube.model import C, CustomResource, R
from hangar._support.errors import NotReady


class Result(NamedTuple):
    message: str = ""
    """The message of Ready=True. Without one, the conditions stay as they are."""
    requeue_after: float | None = None


@dataclass(eq=False)
class Reconciler(ABC, Generic[R]):
    """Brings the world in line with one object at a time. Its fields are all that it can reach."""

    kind: ClassVar[type[Any]]
    name: ClassVar[str] = ""
    """For logs and metrics. By default, the kind's."""
    finalizer: ClassVar[str] = ""

    hub: HubClient

    def watches(self) -> Iterable[Watch]:
        """What wakes it, besides a new value of `predicate` in an object of its own kind."""
        return ()

    def predicate(self, resource: R) -> object:
        return spec_changed(resource)

    def manages(self, resource: R) -> bool:
        return True

    def is_in_shard(self, key: str) -> bool:
        """Otherwise it is another manager's, also once it is gone."""
        return self.hub.options.shard.has(key)

    def limits(self) -> tuple[int | None, float | None]:
        """How many reconciles may run at once, and for how many seconds each."""
        return None, None

    def leftovers(self) -> Iterable[str | None]:
        """Keys to reconcile at the start, as their objects may have gone while no manager ran."""
        return ()

    @abstractmethod
    async def reconcile(self, resource: R) -> Result:
        """`resource` is a copy. Raise Waiting or Stalled for what stands in the way."""

    def is_needed(self, resource: R) -> bool:
        """While it is, an object that is being deleted is reconciled like any other."""
        return False

    async def finalize(self, resource: R) -> None:
        """Runs in place of `reconcile` during a deletion. The finalizer goes once it returns."""
        raise NotImplementedError

    async def forget(self, key: str) -> Result | None:
        """The object is gone, or is being deleted and no longer has our finalizer."""
        return None

    async def report(self, resource: R, outcome: Result | NotReady) -> None:
        if isinstance(outcome, NotReady):
            raise outcome  # The queue logs it, and tries again.

    def requeue(self, key: str, after: float = 0) -> None:
        self.queue.add(key, after)

    def start(self) -> WorkQueue:
        name = self.name or self.kind.KIND.name.lower()
        self.queue = WorkQueue(name, self._process_own, *self.limits())
        for watch in (watches(self.kind, predicate=self.predicate), *self.watches()):
            watch(self.hub, self.queue.add)
        for key in filter(None, self.leftovers()):
            self.queue.add(key)
        return self.queue

    async def _process_own(self, key: str) -> float | None:
        return await self.process(key) if self.is_in_shard(key) else None

    async def process(self, key: str) -> float | None:
        """Returns the seconds after which the key is due again."""
        hub, finalizer = self.hub, self.finalizer
        resource: R | None = hub.get(self.kind, key)
        if key in hub.informer(self.kind).unreadable or (resource and not self.manages(resource)):
            return None
        is_ending = bool(resource and resource.is_deleting and finalizer)
        if not resource or (is_ending and finalizer not in resource.metadata.finalizers):
            return (await self.forget(key) or Result()).requeue_after
        if finalizer:
            resource = await hub.set_finalizer(resource, finalizer, present=True)
        resource = resource.copy()
        outcome: Result | NotReady
        try:
            with hub_refusals():
                if is_ending and not self.is_needed(resource):
                    await self.finalize(resource)
                    await self._remove_finalizer(resource)
                    return None
                outcome = await self.reconcile(resource)
        except NotReady as obstacle:
            # Its frames would keep all that the reconcile has planned, in a cycle.
            outcome = obstacle.with_traceback(None)
        await self.report(resource, outcome)
        return outcome.retry_after if isinstance(outcome, NotReady) else outcome.requeue_after

    async def _remove_finalizer(self, resource: R) -> None:
        if (latest := self.hub.get(self.kind, resource.key)) and latest.uid == resource.uid:
            await self.hub.set_finalizer(latest, self.finalizer, present=False)


class StatusReconciler(Reconciler[C]):
    """The reconciler that owns a kind's status. It changes `resource.status` in place. Then the
    outcome becomes the Ready and Stalled conditions, and the status is written if it differs."""

    def start(self) -> WorkQueue:
        self.hub.queues[self.kind] = super().start()
        return self.queue

    async def report(self, resource: C, outcome: Result | NotReady) -> None:
        set_outcome(resource, outcome)
        await self.hub.update_status(resource)


def set_outcome(resource: CustomResource, outcome: Result | NotReady) -> None:
    if isinstance(outcome, NotReady):
        resource.set_not_ready(outcome)
    elif outcome.message:
        resource.set_ready(outcome.message)
