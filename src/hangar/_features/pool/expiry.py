"""Deletes temporary objects whose owner has gone silent, as it does when its machine is lost."""

import re
import time
from dataclasses import dataclass

from hangar._api.tenant import Tenant
from hangar._controller.reconciler import Reconciler, Result
from hangar._features.pool.resource import (
    EXPIRES_AFTER_LABEL,
    RENEWED_LABEL,
    TEMPORARY_LABEL,
    Pool,
)
from hangar._kube.model import Resource


def _terms(resource: Resource) -> tuple[str, int, str | None] | None:
    seconds = resource.labels.get(EXPIRES_AFTER_LABEL, "") * (TEMPORARY_LABEL in resource.labels)
    if not re.fullmatch("[0-9]{1,9}", seconds) or resource.is_deleting:
        return None
    return resource.uid, int(seconds), resource.labels.get(RENEWED_LABEL)


@dataclass(eq=False)
class _ExpiryReconciler(Reconciler[Resource]):
    """By this process's own clock, so that neither skew nor a sleeping laptop counts."""

    def __post_init__(self) -> None:
        self._seen: dict[str, tuple[object, float]] = {}

    def predicate(self, resource: Resource) -> object:
        return _terms(resource)

    async def forget(self, key: str) -> None:
        self._seen.pop(key, None)

    async def reconcile(self, resource: Resource) -> Result:
        before, since = self._seen.pop(resource.key, (None, 0))
        if not (terms := _terms(resource)):
            return Result()
        since = since if terms == before else time.monotonic()
        self._seen[resource.key] = terms, since
        if (left := since + terms[1] - time.monotonic()) > 0:
            return Result(requeue_after=left)
        await self.hub.delete(resource, if_unchanged=True)
        await self.hub.event(
            resource, "Expired", "Its owner has stopped renewing it, so it is deleted."
        )
        return Result()


class TenantExpiryReconciler(_ExpiryReconciler):
    kind = Tenant
    name = "tenantcontrolplane-expiry"


class PoolExpiryReconciler(_ExpiryReconciler):
    kind = Pool
    name = "pool-expiry"
