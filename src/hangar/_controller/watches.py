"""How a reconciler declares what wakes it, besides changes to its own kind."""

from collections.abc import Callable, Iterable
from typing import Protocol

from hangar._api.tenant import Tenant
from hangar._controller.hub import HubClient
from hangar._kube.model import R, Resource

Keys = Iterable[str | None]
_TENANTS_PER_SECOND = 2000


class Add(Protocol):
    def __call__(self, key: str, after: float = 0) -> None: ...


Watch = Callable[[HubClient, Add], None]
"""Subscribes a work queue's `add` to something."""


def spec_changed(resource: Resource) -> object:
    """The predicate for what users and the garbage collector change. It ignores the status."""
    metadata = resource.metadata
    return metadata.uid, metadata.generation, metadata.annotations, metadata.finalizers


def any_change(resource: Resource) -> object:
    return resource.metadata.resource_version


def watches(
    model: type[R],
    keys: Callable[[R], Keys] = lambda resource: [resource.key],
    predicate: Callable[[R], object] = any_change,
) -> Watch:
    """Reconcile `keys` when such an object comes or goes, or its `predicate` has a new value."""

    def subscribe(hub: HubClient, add: Add) -> None:
        def listen(before: R | None, after: R | None) -> None:
            if not (before and after and predicate(before) == predicate(after)):
                for resource in filter(None, (before, after)):
                    for key in filter(None, keys(resource)):
                        add(key)

        hub.informer(model).listeners.append(listen)

    return subscribe


def owns(model: type[R], label: str, predicate: Callable[[R], object] = any_change) -> Watch:
    """Reconcile the owner whose name is in that label. Some owned objects must have no
    ownerReference, so that no deletion cascades to them."""
    return watches(
        model,
        lambda one: [one.beside(one.labels[label])] if label in one.labels else [],
        predicate,
    )


def source(
    listeners: list[Callable[[str], None]], key: Callable[[str], str | None] = str
) -> Watch:
    """Reconcile when something outside the hub, such as a runtime, calls its listeners."""

    def subscribe(_: HubClient, add: Add) -> None:
        listeners.append(lambda name: add(found) if (found := key(name)) else None)

    return subscribe


def batched(watch: Watch) -> Watch:
    """For a reconcile that sums up all tenants. It waits for more of them to change.

    The wait grows with their number, so that such reconciles take a fixed share of the time.
    """

    def subscribe(hub: HubClient, add: Add) -> None:
        tenants = hub.informer(Tenant).objects
        watch(hub, lambda key, after=0: add(key, after + len(tenants) / _TENANTS_PER_SECOND))

    return subscribe
