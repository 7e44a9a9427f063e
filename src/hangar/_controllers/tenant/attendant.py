"""The gateway and sleep, as part of a tenant's pass."""

from collections.abc import Mapping

from hangar._api import names
from hangar._controllers.context import Context
from hangar._kube.objects import Object, dig, is_true, key_of
from hangar._plan import attendance, catalog
from hangar._plan.credentials import Data
from hangar._workload import Attendance

_FOR_GOOD = 10**9


class Attendant:
    def __init__(self, context: Context, resource: Object) -> None:
        self._context = context
        self._resource = resource
        self._key = key_of(resource)
        self._name = names.tenant_workload(self._key)
        self._has_attended = False
        self.sleep = attendance.sleepiness(
            resource, context.node_sets.get(self._key), context.entrance
        )
        self.may_sleep = False

    async def attend(
        self, replicas: int, secrets: Mapping[str, Data], *, busy: bool, has_nodes: bool | None
    ) -> None:
        """`has_nodes` is None until somebody has looked."""
        context, resource = self._context, self._resource
        if not (entrance := context.entrance):
            return
        workload = context.runtime.status(self._name)
        if workload.asleep:  # A change to its spec wakes it, to be shown to work.
            settled = (
                dig(resource, "status.observedGeneration") == resource["metadata"]["generation"]
            )
        else:
            settled = is_true(resource, names.READY) and has_nodes is not None
        needed = (
            busy or has_nodes or self._key in context.needed_awake or names.is_migrating(resource)
        )
        self.may_sleep = bool(self.sleep.seconds and settled and not needed)
        providers = catalog.providers_of(resource, context.catalog.objects)
        door = attendance.plan_door(resource, self._key, secrets, entrance, providers, workload)
        seconds = self.sleep.seconds if self.may_sleep else None
        await context.runtime.attend(
            self._name, Attendance(door, replicas, bool(self.sleep.seconds), seconds)
        )
        self._has_attended = True

    async def let_wake(self) -> None:
        """One that is awake goes on serving when its pass gets nowhere, and so must a sleeper."""
        runtime = self._context.runtime
        replicas = dig(self._resource, "spec.controlPlane.deployment.replicas", 0)
        if replicas and not self._has_attended and (workload := runtime.status(self._name)).asleep:
            await runtime.attend(self._name, Attendance(workload.door, replicas, True, _FOR_GOOD))
