"""The CatalogEntry reconciler. It checks the backend, and sums up the tenants."""

import ssl
import time
from collections.abc import Iterable
from dataclasses import dataclass

import aiohttp

from hangar._api import names
from hangar._api.tenant import Tenant
from hangar._api.tenant_status import LEAVING
from hangar._controller.reconciler import Result, StatusReconciler
from hangar._controller.watches import Watch, batched, spec_changed, watches
from hangar._features.catalog import plan
from hangar._features.catalog.entries import Entries
from hangar._features.catalog.resource import Backend, CatalogEntry, OutdatedTenant
from hangar._kube.model import Condition
from hangar._kube.models import Namespace
from hangar._support import tls
from hangar._support.errors import NotReady, Stalled, Waiting, invalid

HEALTH_SECONDS, UNHEALTHY_SECONDS = 10, 1
_MAX_BEHIND = 20


async def _trouble(backend: Backend) -> str:
    url = backend.url.rstrip("/") + backend.health_path
    try:
        trust = tls.client_context(backend.ca_bundle.encode() if backend.ca_bundle else None)
        async with (
            aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(5)) as session,
            session.get(url, ssl=trust, allow_redirects=False) as response,
        ):
            return "" if response.status < 300 else f"{url} answers with status {response.status}."
    except (aiohttp.ClientSSLError, ssl.SSLError):
        return f"{url} has no certificate that spec.backend.caBundle vouches for."
    except (aiohttp.ClientError, TimeoutError, ValueError):
        return f"{url} does not answer."


def _tenant_changed(tenant: Tenant) -> object:
    return plan.is_reachable(tenant), tenant.is_deleting, tenant.labels, tenant.status.catalog


@dataclass(eq=False)
class CatalogEntryReconciler(StatusReconciler[CatalogEntry]):
    kind = CatalogEntry
    finalizer = f"{names.HANGAR}/catalog"

    entries: Entries

    def __post_init__(self) -> None:
        self._checks: dict[str, tuple[Backend, float, str]] = {}

    def watches(self) -> Iterable[Watch]:
        yield watches(CatalogEntry, lambda _: self.entries.all, spec_changed)
        yield batched(watches(Tenant, lambda _: self.entries.all, _tenant_changed))
        yield batched(watches(Namespace, lambda _: self.entries.all, lambda one: one.labels))

    async def reconcile(self, resource: CatalogEntry) -> Result:
        trouble, obstacle = await self._check_backend(resource), self._count_tenants(resource)
        if fault := self.entries.fault(resource.name):
            raise invalid(fault)
        if obstacle:
            raise obstacle
        if trouble:
            raise Waiting("BackendUnhealthy", f"Its backend at {trouble}")
        return Result(
            f"{resource.status.in_step} of {resource.status.tenants} tenants are in step."
        )

    async def finalize(self, resource: CatalogEntry) -> None:
        obstacle = self._count_tenants(resource)
        if users := self.entries.dependents(resource.name):
            raise Stalled("InUse", f"CatalogEntry {users[0]} depends on it. Delete that first.")
        if obstacle:
            raise obstacle

    async def forget(self, name: str) -> None:
        self._checks.pop(name, None)

    def _count_tenants(self, resource: CatalogEntry) -> NotReady | None:
        """Returns what it waits for. A tenant that is stopped holds nothing up."""
        entry, status = self.entries.all[resource.name], resource.status
        selected, in_step, behind = 0, 0, []
        obstacles: list[NotReady] = []
        for tenant in filter(
            None, map(self.hub.tenant, sorted(self.hub.informer(Tenant).objects))
        ):
            record = plan.projections(tenant).get(entry.name)
            selected += (wanted := entry.name in self.entries.wanted_in(tenant))
            tried = record and record.revision == (entry.revision if wanted else LEAVING)
            why = record.problem if record and tried else ""
            if (wanted and tried and not why) or not (wanted or record):
                in_step += wanted
                continue
            if not plan.is_reachable(tenant):
                why = f"It follows once it runs: {tenant.message}"
            elif why:
                obstacles.append(Stalled("TenantRefuses", f"Tenant {tenant.key}: {why}"))
            else:
                why = f"It is still to be {'brought in step' if wanted else 'rid of it'}."
                obstacles.append(Waiting("Projecting", f"Waiting for tenant {tenant.key}."))
            behind.append(OutdatedTenant(tenant.key, why))
        status.tenants, status.in_step, status.behind = selected, in_step, behind[:_MAX_BEHIND]
        return min(obstacles, key=lambda one: isinstance(one, Stalled), default=None)

    async def _check_backend(self, resource: CatalogEntry) -> str:
        if not (backend := resource.spec.backend):
            resource.remove_condition("BackendHealthy")
            return ""
        checked, due, trouble = self._checks.get(resource.name, (None, 0.0, ""))
        if checked != backend or due <= time.monotonic():
            trouble = await _trouble(backend)
            due = time.monotonic() + (UNHEALTHY_SECONDS if trouble else HEALTH_SECONDS)
            self._checks[resource.name] = backend, due, trouble
        self.requeue(resource.name, due - time.monotonic())
        reason = "Unhealthy" if trouble else "Healthy"
        resource.set_condition(
            Condition.of("BackendHealthy", not trouble, reason, trouble or "It answers.")
        )
        return trouble
