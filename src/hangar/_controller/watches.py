"""How a reconciler declares what wakes it, besides changes to its own kind."""

from collections.abc import Callable, Iterable

from hangar._controller.hub import HubClient
from hangar._kube.model import R, Resource

Keys = Iterable[str | None]
Watch = Callable[[HubClient, Callable[[str], None]], None]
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

    def subscribe(hub: HubClient, add: Callable[[str], None]) -> None:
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

    def subscribe(_: HubClient, add: Callable[[str], None]) -> None:
        listeners.append(lambda name: add(found) if (found := key(name)) else None)

    return subscribe
