"""The entries, as both controllers read them."""

from hangar._api import names
from hangar._controllers.context import Context
from hangar._kube.objects import Object, dig, is_deleting, key_of
from hangar._plan import catalog
from hangar._plan.catalog import Entry


class Entries:
    def __init__(self, context: Context) -> None:
        self.all: dict[str, Entry] = {}
        self._context = context
        context.catalog.listeners.append(self._on_entry)

    def _on_entry(self, before: Object, after: Object) -> None:
        identity = [
            [dig(r, f"metadata.{f}") for f in ("uid", "generation")] for r in (before, after)
        ]
        if not after:
            self.all.pop(key_of(before), None)
        elif identity[0] != identity[1]:
            self.all[key_of(after)] = Entry.of(after)

    def fault(self, name: str) -> str:
        return self.all[name].fault or catalog.dependency_fault(name, self.all)

    def dependents(self, name: str) -> list[str]:
        """Those that are not on their way out themselves."""
        return [
            other
            for other, entry in sorted(self.all.items())
            if name in (entry.spec.depends_on or [])
            and not is_deleting(self._context.catalog.get(other))
        ]

    def is_leaving(self, name: str) -> bool:
        return is_deleting(self._context.catalog.get(name)) and not self.dependents(name)

    def _wants(self, entry: Entry, tenant: Object) -> bool:
        """One with a fault is wanted wherever it is, so that a slip removes nothing."""
        if self.is_leaving(entry.name):
            return False
        if entry.fault:
            return entry.name in catalog.projections(tenant)
        return entry.selects(tenant, self._context.namespaces.get(tenant["metadata"]["namespace"]))

    def wanted_in(self, tenant: Object) -> dict[str, Entry]:
        wanted = [name for name, entry in self.all.items() if self._wants(entry, tenant)]
        # What it has stays for as long as another depends on it.
        present = catalog.projections(tenant).keys() & self.all.keys()
        for name in wanted:
            wanted += present.intersection(self.all[name].spec.depends_on or []) - set(wanted)
        return {name: self.all[name] for name in wanted}

    def tenants(self) -> list[Object]:
        context = self._context
        return [
            t
            for t in context.tenants.objects.values()
            if context.manages(t) and not is_deleting(t)
        ]


def is_reachable(tenant: Object) -> bool:
    """Now, or before long and without anybody's help."""
    return not (names.is_stopped(tenant) or names.is_stalled(tenant) or names.is_paused(tenant))
