"""KubeconfigGenerators are accepted, so that Kamaji's manifests apply, and say they do nothing."""

from hangar._controllers.context import Context
from hangar._kube.objects import key_of
from hangar._kube.queue import WorkQueue
from hangar._plan import conditions
from hangar._support.errors import Stalled


class KubeconfigGeneratorController:
    def __init__(self, context: Context) -> None:
        self.queue = WorkQueue("kubeconfiggenerator", self.reconcile)
        self._context = context
        context.generators.listeners.append(lambda old, new: self.queue.add(key_of(old or new)))

    async def reconcile(self, name: str) -> None:
        generators = self._context.generators
        if generator := generators.get(name):
            obstacle = Stalled(
                "NotSupported",
                "This release does not act on KubeconfigGenerators. Use `hangar kubeconfig`.",
            )
            status = {
                "resources": 0,
                "availableResources": 0,
                "conditions": conditions.updated(generator, conditions.readiness(obstacle, "")),
            }
            await self._context.report(generators, generator, status)
