"""What controllers share: the hub, its caches, the runtime and the datastores."""

from contextlib import suppress

import structlog

from hangar._api import names
from hangar._controllers.connections import Connections
from hangar._kube import objects
from hangar._kube.client import Client
from hangar._kube.informer import Informer
from hangar._kube.objects import Object, condition_of, key_of
from hangar._kube.verbs import ApiError, Unreachable
from hangar._plan import events
from hangar._runtimes.base import Runtime

log = structlog.get_logger()


def intent_of(resource: Object) -> object:
    """What users and the garbage collector change. Our own status is not part of it."""
    metadata = resource.get("metadata", {})
    return [metadata.get(field) for field in ("uid", "generation", "annotations", "finalizers")]


class Context:
    def __init__(self, hub: Client, runtime: Runtime) -> None:
        ours = f"{names.PROJECT_LABEL}=kamaji"
        self.hub = hub
        self.runtime = runtime
        self.connections = Connections(hub)
        self.tenants = Informer(hub, names.TENANT)
        self.datastores = Informer(hub, names.DATASTORE)
        self.generators = Informer(hub, names.KUBECONFIG_GENERATOR)
        self.node_sets = Informer(hub, names.NODE_SET)
        self.secrets = Informer(hub, objects.SECRET, ours)
        self.config_maps = Informer(hub, objects.CONFIG_MAP, ours)

    @property
    def informers(self) -> list[Informer]:
        return [value for value in vars(self).values() if isinstance(value, Informer)]

    async def set_finalizer(
        self, informer: Informer, resource: Object, finalizer: str, *, present: bool
    ) -> Object:
        metadata = resource["metadata"]
        finalizers = metadata.get("finalizers", [])
        if (finalizer in finalizers) == present:
            return resource
        others = [name for name in finalizers if name != finalizer]
        changes = {
            "finalizers": others + [finalizer] * present,
            "resourceVersion": metadata["resourceVersion"],
        }
        patched = await self.hub.patch(informer.kind, key_of(resource), {"metadata": changes})
        return informer.remember(patched) if present else patched

    async def report(self, informer: Informer, resource: Object, status: Object) -> None:
        """Write the status if it differs, and an Event if the reason for Ready does."""
        if status == resource.get("status"):
            return
        identity = {"uid": resource["metadata"]["uid"]}
        update = informer.kind.new(key_of(resource), identity, status=status)
        informer.remember(await self.hub.apply(informer.kind, update, "/status"))
        before = [
            c for c in objects.dig(resource, "status.conditions", []) if c["type"] == "Ready"
        ]
        reported = resource | {"status": status}
        ready = condition_of(reported, names.READY)
        if not before or before[0]["reason"] != ready["reason"]:
            stalled = objects.is_true(reported, names.STALLED)
            await self.event(resource, ready["reason"], ready["message"], warning=stalled)

    async def event(self, resource: Object, reason: str, message: str, *, warning: bool) -> None:
        (log.warning if warning else log.info)(message, reason=reason)
        event = events.about(resource, reason, message, warning=warning)
        with suppress(ApiError, Unreachable):  # The log has it, and the pass matters more.
            await self.hub.create(objects.EVENT, event)
