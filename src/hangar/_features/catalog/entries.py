"""The entries with their manifests parsed, as both reconcilers read them."""

from hangar._api.tenant import Tenant
from hangar._controller.hub import HubClient
from hangar._features.catalog import plan
from hangar._features.catalog.plan import Entry
from hangar._features.catalog.resource import CatalogEntry
from hangar._kube.models import Namespace


class Entries:
    def __init__(self, hub: HubClient) -> None:
        self.all: dict[str, Entry] = {}
        self._hub = hub
        hub.informer(CatalogEntry).listeners.append(self._on_entry)

    def _on_entry(self, before: CatalogEntry | None, after: CatalogEntry | None) -> None:
        if after and not (before and (before.uid, before.spec) == (after.uid, after.spec)):
            self.all[after.name] = Entry.of(after)
        elif before and not after:
            del self.all[before.name]

    def fault(self, name: str) -> str:
        return self.all[name].fault or plan.dependency_fault(name, self.all)

    def dependents(self, name: str) -> list[str]:
        """Those that are not on their way out themselves."""
        staying = (one for one in self._hub.list(CatalogEntry) if not one.is_deleting)
        return sorted(one.name for one in staying if name in one.spec.depends_on)

    def _wants(self, entry: Entry, tenant: Tenant) -> bool:
        """One with a fault is wanted wherever it is, so that a slip removes nothing."""
        resource = self._hub.get(CatalogEntry, entry.name)
        if resource and resource.is_deleting and not self.dependents(entry.name):
            return False
        if entry.fault:
            return entry.name in plan.projections(tenant)
        return entry.selects(tenant, self._hub.get(Namespace, tenant.namespace))

    def wanted_in(self, tenant: Tenant) -> dict[str, Entry]:
        wanted = [name for name, entry in self.all.items() if self._wants(entry, tenant)]
        # What it has stays for as long as another depends on it.
        present = plan.projections(tenant).keys() & self.all.keys()
        for name in wanted:
            wanted += present.intersection(self.all[name].spec.depends_on) - set(wanted)
        return {name: self.all[name] for name in wanted}
