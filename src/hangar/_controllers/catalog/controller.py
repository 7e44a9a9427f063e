"""The CatalogEntry controller: it checks the backend, and sums up the tenants."""

import ssl
import time

import aiohttp

from hangar._api import names
from hangar._api.catalog import Backend
from hangar._controllers.catalog.entries import Entries, is_reachable
from hangar._controllers.context import Context, intent_of
from hangar._kube.objects import Object, condition_of, dig, is_deleting, key_of, labels_of, pruned
from hangar._kube.queue import WorkQueue
from hangar._plan import catalog, conditions
from hangar._plan.catalog import Entry
from hangar._plan.conditions import Finding
from hangar._support import tls
from hangar._support.errors import NotReady, Stalled, Waiting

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


def _bearing(tenant: Object) -> object:
    reachable = bool(tenant) and is_reachable(tenant) and not is_deleting(tenant)
    return bool(tenant), reachable, labels_of(tenant), dig(tenant, "status.catalog")


class CatalogController:
    def __init__(self, context: Context, entries: Entries) -> None:
        self.queue = WorkQueue("catalogentry", self.reconcile)
        self._context = context
        self._entries = entries
        self._checks: dict[str, tuple[Backend, float, str]] = {}
        context.catalog.listeners.append(
            lambda old, new: self._wake(intent_of(old), intent_of(new))
        )
        context.tenants.listeners.append(lambda old, new: self._wake(_bearing(old), _bearing(new)))
        context.namespaces.listeners.append(
            lambda old, new: self._wake(labels_of(old), labels_of(new))
        )

    def _wake(self, before: object, after: object) -> None:
        for name in {*self._entries.all, *self._checks} if before != after else ():
            self.queue.add(name)

    async def reconcile(self, name: str) -> float | None:
        context = self._context
        if not (resource := context.catalog.get(name)):
            self._checks.pop(name, None)
            return None
        if not is_deleting(resource):
            resource = await context.set_finalizer(
                context.catalog, resource, names.CATALOG_FINALIZER, present=True
            )
        entry = self._entries.all[name]
        count, behind, obstacle = self._survey(entry)
        if is_deleting(resource) and (users := self._entries.dependents(name)):
            obstacle = Stalled(
                "InUse", f"CatalogEntry {users[0]} depends on it. Delete that first."
            )
        elif is_deleting(resource) and not obstacle:
            await context.set_finalizer(
                context.catalog, resource, names.CATALOG_FINALIZER, present=False
            )
            return None
        elif not is_deleting(resource) and (fault := self._entries.fault(name)):
            obstacle = Stalled("InvalidSpec", fault)
        health, again = None, None
        if backend := entry.spec.backend:
            trouble, again = await self._check(name, backend)
            health = Finding(
                not trouble, "Unhealthy" if trouble else "Healthy", trouble or "It answers."
            )
            obstacle = obstacle or (
                Waiting("BackendUnhealthy", f"Its backend at {trouble}") if trouble else None
            )
        in_step = count - sum(tenant_wants for _, _, tenant_wants in behind)
        findings = conditions.readiness(obstacle, f"{in_step} of {count} tenants are in step.")
        status = {
            "conditions": conditions.updated(resource, findings | {"BackendHealthy": health}),
            "tenants": count,
            "inStep": in_step,
            "behind": [{"tenant": key, "message": why} for key, why, _ in behind[:_MAX_BEHIND]],
        }
        await context.report(context.catalog, resource, pruned(status))
        return again

    def _survey(self, entry: Entry) -> tuple[int, list[tuple[str, str, bool]], NotReady | None]:
        """How many tenants it selects; those behind, with why and whether it selects them; and
        what it waits for. A tenant that is stopped holds nothing up."""
        count, behind = 0, []
        obstacles: list[NotReady] = []
        for tenant in sorted(self._entries.tenants(), key=key_of):
            key, record = key_of(tenant), catalog.projections(tenant).get(entry.name, {})
            count += (wanted := entry.name in self._entries.wanted_in(tenant))
            tried = record.get("revision") == (entry.revision if wanted else names.LEAVING)
            if (wanted and tried and not record.get("problem")) or not (wanted or record):
                continue
            why = record.get("problem") if tried else None
            if not is_reachable(tenant):
                ready = condition_of(tenant, names.READY)
                why = f"It follows once it runs: {ready.get('message', '')}"
            elif why:
                obstacles.append(Stalled("TenantRefuses", f"Tenant {key}: {why}"))
            else:
                why = f"It is still to be {'brought in step' if wanted else 'rid of it'}."
                obstacles.append(Waiting("Projecting", f"Waiting for tenant {key}."))
            behind.append((key, why, wanted))
        return count, behind, min(obstacles, key=lambda o: isinstance(o, Stalled), default=None)

    async def _check(self, name: str, backend: Backend) -> tuple[str, float]:
        checked, due, trouble = self._checks.get(name, (None, 0.0, ""))
        if checked != backend or due <= time.monotonic():
            trouble = await _trouble(backend)
            due = time.monotonic() + (UNHEALTHY_SECONDS if trouble else HEALTH_SECONDS)
            self._checks[name] = backend, due, trouble
        return trouble, due - time.monotonic()
