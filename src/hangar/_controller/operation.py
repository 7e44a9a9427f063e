"""A long job that survives a kill of the manager at any line."""

from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from typing import ClassVar

from hangar._api.job import FAILED
from hangar._api.tenant import Tenant
from hangar._controller.hub import HubClient
from hangar._kube.verbs import ApiError, Unreachable
from hangar._support.errors import Failed, HangarError, Stalled, Waiting

Step = Callable[[], Awaitable[str | None]]
"""Does a phase's work and returns the next phase, or None to stay until the next reconcile. It
raises Waiting or Stalled to be tried again, and Failed to have the operation undone. A kill can
have it run any number of times."""


@dataclass(eq=False)
class Operation(ABC):
    """A state machine whose phase is in the hub. A phase is stored before it is acted on.

    A reconciler makes one of these and calls `run`, as often as it takes.
    """

    undo: ClassVar[Mapping[str, str]] = {}
    """For each phase that can fail, the phase that follows if it does."""

    hub: HubClient

    @property
    @abstractmethod
    def phase(self) -> str: ...

    @abstractmethod
    def steps(self) -> Mapping[str, Step]:
        """The step of each phase. In a phase that has none, the operation has ended."""

    @abstractmethod
    async def store(self, phase: str, failure: Failed | None = None) -> None:
        """Write the new phase, and whatever the last step has found, to the hub."""

    async def run(self) -> None:
        while step := self.steps().get(self.phase):
            try:
                following = await step()
            except Failed as failure:
                await self.store(self.undo[self.phase], failure)
            else:
                if following is None:
                    return
                await self.store(following)

    @property
    def title(self) -> str:
        """What others call it while they wait for it."""
        return type(self).__name__

    async def progress(self, news: Waiting) -> None:
        """Tell the user, in the middle of a step."""
        return

    def waits_for(self, holder: str) -> bool:
        return holder != self.title

    @asynccontextmanager
    async def hold(self, tenant_key: str) -> AsyncIterator[None]:
        """Have a tenant's data to oneself, by a lock in this process.

        It also waits for the operations that keep a tenant across reconciles and restarts of the
        manager. Those are a restore, a migration and an undelete, and `Tenant.held_by` names them.
        """
        if other := self.hub.holds.holders.get(tenant_key):
            await self.progress(Waiting("Queued", f"Waiting for {other}."))
        async with self.hub.holds.take(tenant_key, self.title):
            tenant = self.hub.get(Tenant, tenant_key)
            if tenant and (holder := tenant.held_by) and self.waits_for(holder):
                raise Waiting("TenantBusy", f"Waiting for {holder}.", retry_after=0.5)
            yield

    @asynccontextmanager
    async def hold_settled(self, tenant_key: str) -> AsyncIterator[Tenant]:
        """Likewise, once the tenant has a place in a datastore and is not leaving it."""
        self.hub.settled_tenant(tenant_key)
        async with self.hold(tenant_key):
            yield self.hub.settled_tenant(tenant_key)


@contextmanager
def failing(*, on_any_stall: bool = False) -> Iterator[None]:
    """Makes Failed of the errors that waiting would not cure."""
    try:
        yield
    except (ApiError, Unreachable, Waiting):
        raise
    except Stalled as stall:
        if stall.retry_after is not None and not on_any_stall:
            raise
        raise Failed(stall.reason, str(stall)) from stall
    except HangarError as error:
        raise Failed(FAILED, str(error)) from error
    except OSError as error:
        message = f"{error.filename or 'The archive'}: {error.strerror}. Mend that."
        raise Failed(FAILED, message) from error
