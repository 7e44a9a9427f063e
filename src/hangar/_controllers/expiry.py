"""Deletes temporary objects whose owner has gone silent, as it does when its machine is lost."""

import re
import time

from hangar._api import names
from hangar._controllers.context import Context
from hangar._kube.informer import Informer
from hangar._kube.objects import Object, is_deleting, key_of, labels_of
from hangar._kube.queue import WorkQueue


def _terms(resource: Object) -> tuple[str, int, str | None] | None:
    labels = labels_of(resource)
    seconds = labels.get(names.EXPIRES_AFTER_LABEL, "") * (names.TEMPORARY_LABEL in labels)
    if not re.fullmatch("[0-9]{1,9}", seconds) or is_deleting(resource):
        return None
    return resource["metadata"]["uid"], int(seconds), labels.get(names.RENEWED_LABEL)


class ExpiryController:
    """By this process's own clock, so that neither skew nor a sleeping laptop counts."""

    def __init__(self, context: Context, informer: Informer) -> None:
        self.queue = WorkQueue(f"{informer.kind.name.lower()}-expiry", self.reconcile)
        self._context = context
        self._due: dict[str, float] = {}
        self._informer = informer
        informer.listeners.append(self._on_change)

    def _on_change(self, before: Object, after: Object) -> None:
        if (terms := _terms(after)) != _terms(before):
            self._due.pop(key := key_of(after or before), None)
            if terms:
                self._due[key] = time.monotonic() + terms[1]
                self.queue.add(key)

    async def reconcile(self, key: str) -> float | None:
        if key not in self._due:
            return None
        if (left := self._due[key] - time.monotonic()) > 0:
            return left
        context, resource = self._context, self._informer.get(key)
        unchanged = {"resourceVersion": resource["metadata"]["resourceVersion"]}
        await context.hub.delete(self._informer.kind, key, preconditions=unchanged)
        message = "Its owner has stopped renewing it, so it is deleted."
        await context.event(resource, "Expired", message, warning=False)
        return None
