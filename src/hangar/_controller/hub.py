"""The hub as controllers see it: typed reads from a cache, and writes that update the cache."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress
from functools import partial
from typing import Any, cast

from hangar._api import names
from hangar._api.tenant import Tenant, TenantConfigMap, TenantSecret
from hangar._controller.holds import Holds
from hangar._controller.options import Options
from hangar._controller.queue import WorkQueue
from hangar._kube import events
from hangar._kube.client import Client
from hangar._kube.election import Election
from hangar._kube.informer import Informer, by_namespace
from hangar._kube.merge import difference, merged, without
from hangar._kube.model import READY, CustomResource, R, Resource
from hangar._kube.models import Namespace, Secret
from hangar._kube.objects import EVENT, Object, is_deleting
from hangar._kube.packed import Packed
from hangar._kube.verbs import ApiError, Unreachable
from hangar._support.errors import Stalled, Waiting

log = logging.getLogger(__name__)


async def _hold(election: Election, deadline: asyncio.Timeout) -> None:
    """What is done under a Lease ends before another manager could take that."""
    await election.hold()
    deadline.reschedule(0)


class HubClient:
    """An object from the cache is shared. Copy it before you change it."""

    def __init__(self, client: Client, options: Options) -> None:
        self.client = client
        self.options = options
        self.queues: dict[type[Resource], WorkQueue] = {}
        """For each kind, the queue of the reconciler that writes its status."""
        self.holds = Holds()
        self._locks = Holds()
        self._informers: dict[type[Resource], Informer[Any]] = {}

    def informer(self, model: type[R]) -> Informer[R]:
        """It stays empty unless the manager runs it."""
        if model not in self._informers:
            is_numerous = model in (TenantSecret, TenantConfigMap)
            store = partial(Packed, model) if is_numerous else dict
            self._informers[model] = Informer(
                self.client, model.KIND, model.parse, model.SELECTOR, store=store
            )
        return self._informers[model]

    def get(self, model: type[R], key: str) -> R | None:
        return self.informer(model).get(key)

    def list(self, model: type[R]) -> Sequence[R]:
        return [*self.informer(model).objects.values()]

    def by_index(
        self, model: type[R], index: Callable[[R], Iterable[str]], value: str
    ) -> Sequence[R]:
        """See `Informer.index_keys`."""
        informer = self.informer(model)
        return [informer.objects[key] for key in sorted(informer.index_keys(index, value))]

    def keys_in(self, model: type[Resource], namespace: str) -> Sequence[str]:
        return sorted(self.informer(model).index_keys(by_namespace, namespace))

    async def read(self, model: type[R], key: str) -> R | None:
        """From the API server, for what is not cached or must not be out of date."""
        return await self.client.read(model, key)

    def requeue(self, model: type[Resource], key: str, after: float = 0) -> None:
        if queue := self.queues.get(model):
            queue.add(key, after)

    def manages(self, tenant: Tenant) -> bool:
        if self.options.beside_kamaji:
            return tenant.is_adopted or tenant.is_handing_back
        return not tenant.is_kamajis

    def tenant(self, key: str) -> Tenant | None:
        """One that this manager manages, and that is not being deleted."""
        tenant = self.get(Tenant, key)
        return tenant if tenant and self.manages(tenant) and not tenant.is_deleting else None

    def settled_tenant(self, key: str) -> Tenant:
        """Raises until the tenant has an account, and is not on its way to another."""
        if not (tenant := self.tenant(key)):
            message = f"Hangar has no tenant {key}. Create it."
            raise Stalled("TenantMissing", message, retry_after=0.1)
        if not tenant.has_certificates or tenant.is_between_datastores:
            raise (Stalled if tenant.stall else Waiting)(
                "TenantBusy",
                f"Waiting for tenant {key}: {tenant.message or 'It is new.'}",
                retry_after=1 if tenant.is_between_datastores else 0.05,
            )
        return tenant

    @asynccontextmanager
    async def exclusively(self, purpose: str) -> AsyncIterator[None]:
        """One at a time, in all shards together. With several, it takes a Lease, and is slow."""
        async with self._locks.take(purpose, ""), AsyncExitStack() as stack:
            if self.options.shard.total > 1:
                key = f"{self.options.namespace}/{names.MANAGER}.{purpose}"
                stack.push_async_callback((election := Election(self.client, key)).resign)
                await election.win()
                deadline = await stack.enter_async_context(asyncio.timeout(None))
                stack.callback(asyncio.create_task(_hold(election, deadline)).cancel)
            yield

    async def has_namespace(self, name: str) -> bool:
        """One that is not being deleted. The manager may list namespaces, but not get them."""
        found = await self.client.read_all(Namespace, fieldSelector=f"metadata.name={name}")
        return any(not namespace.is_deleting for namespace in found)

    async def is_going(self, key: str) -> bool:
        """Whether the tenant exists, and it or its namespace is being deleted."""
        if not (tenant := await self.read(Tenant, key)):
            return False
        return tenant.is_deleting or not await self.has_namespace(tenant.namespace)

    async def secret_data(self, key: str, entries: Sequence[str]) -> dict[str, bytes]:
        """Of a Secret that a user has named, and that must have these entries."""
        data = secret.data if (secret := await self.read(Secret, key)) else {}
        if missing := [wanted for wanted in entries if not data.get(wanted)]:
            lack = f"has no key {missing[0]}. Add" if secret else "does not exist. Create"
            raise Stalled("SecretMissing", f"Secret {key} {lack} it.", retry_after=0.5)
        return data

    async def create(self, resource: R) -> R:
        return self._written(resource, await self.client.create(resource.KIND, resource.to_dict()))

    async def apply(self, resource: R, part: str = "", manager: str = "") -> R:
        """Unlike `create`, it is not delayed by two seconds while the kind's CRD is new."""
        wanted = without(resource.to_dict(), ["spec" if part else "status"])
        answer = await self.client.apply(resource.KIND, wanted, part, manager)
        return self._written(resource, answer)

    async def ensure(self, wanted: R, current: R | None, **how: bool) -> R:
        """See `Client.ensure`."""
        known = current.to_dict() if current else {}
        answer = await self.client.ensure(wanted.KIND, wanted.to_dict(), known, **how)
        return current if current and answer is known else self._written(wanted, answer)

    async def patch(
        self, resource: R, changes: Object, part: str = "", *, if_unchanged: bool = False
    ) -> R:
        """With `if_unchanged`, a change since `resource` was read is a conflict."""
        metadata = resource.metadata
        same = (
            {"resourceVersion": metadata.resource_version}
            if if_unchanged
            else {"uid": metadata.uid}
        )
        changes = merged(changes, {"metadata": same})
        answer = await self.client.patch(resource.KIND, resource.key, changes, part=part)
        return self._written(resource, answer)

    async def annotate(
        self, resource: R, annotations: Mapping[str, str | None], *, if_unchanged: bool = False
    ) -> R:
        changes = {"metadata": {"annotations": annotations}}
        return await self.patch(resource, changes, if_unchanged=if_unchanged)

    async def set_finalizer(self, resource: R, finalizer: str, *, present: bool) -> R:
        finalizers = resource.metadata.finalizers
        if (finalizer in finalizers) == present:
            return resource
        wanted = [name for name in finalizers if name != finalizer] + [finalizer] * present
        return await self.patch(resource, {"metadata": {"finalizers": wanted}}, if_unchanged=True)

    async def delete(self, resource: Resource | None, *, if_unchanged: bool = False) -> None:
        """Only this very object, and never a later one of its name."""
        if resource and not resource.is_deleting:
            same = {"uid": resource.uid}
            same |= {"resourceVersion": resource.metadata.resource_version} if if_unchanged else {}
            answer = await self.client.delete(resource.KIND, resource.key, preconditions=same)
            if answer.get("kind") == resource.KIND.name and is_deleting(answer):
                self._written(resource, answer)

    async def update_status(self, resource: CustomResource) -> None:
        """Write its status if that has changed, and an Event if the reason for Ready has.

        Any other change since `resource` was read is a conflict.
        """
        stored: Any = self.get(type(resource), resource.key)
        status = cast(Any, resource).status
        if not stored or stored.status == status:
            return
        changes = {"status": difference(stored.status.to_dict(), status.to_dict())}
        if not changes["status"]:
            return
        written = await self.patch(resource, changes, "/status", if_unchanged=True)
        resource.metadata.resource_version = written.metadata.resource_version
        await self.announce(resource, stored)

    async def announce(self, resource: CustomResource, before: CustomResource) -> None:
        if resource.condition(READY) and resource.reason != before.reason:
            await self.event(
                resource, resource.reason, resource.message, warning=bool(resource.stall)
            )

    async def event(
        self, resource: Resource, reason: str, message: str, *, warning: bool = False
    ) -> None:
        (log.warning if warning else log.info)(message, extra={"reason": reason})
        with suppress(ApiError, Unreachable):  # The log has it, and the reconcile matters more.
            await self.client.create(
                EVENT, events.about(resource, reason, message, warning=warning)
            )

    def _written(self, like: R, answer: Object) -> R:
        written = like.parse(answer)
        if written.metadata.finalizers or not written.is_deleting:  # Otherwise it is gone.
            for informer in self._informers.values():
                if informer.kind == like.KIND and informer.synced.is_set():
                    informer.remember(answer)
        return written


@contextmanager
def hub_refusals() -> Iterator[None]:
    """Makes a stall of the refusals that another try would not cure."""
    try:
        yield
    except ApiError as error:
        if error.code in (404, 409, 429) or error.code >= 500:
            raise
        raise Stalled("HubRefused", f"The hub refuses: {error}.", retry_after=5) from error
