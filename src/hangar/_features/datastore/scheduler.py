"""Chooses DataStores for the tenants that name none."""

from collections import Counter

from hangar._api.datastore import DataStore
from hangar._api.tenant import SELECTOR_ANNOTATION, Tenant
from hangar._features.datastore import dedicated_etcd, plan
from hangar._features.datastore.connections import DataStores
from hangar._features.tenant import credentials
from hangar._features.tenant.client import data_of
from hangar._features.tenant.state import TenantState
from hangar._support.errors import Waiting


def _destination(tenant: Tenant) -> list[str]:
    placed = tenant.migration.target if tenant.migration else tenant.status.storage.data_store_name
    return [placed or tenant.spec.data_store]


class Scheduler:
    def __init__(self, datastores: DataStores) -> None:
        self._datastores = datastores
        self._hub = datastores.hub
        self._assumed: dict[str, str] = {}
        """Choices that a tenant's status may not show yet."""
        self._hub.informer(Tenant).listeners.append(self._on_tenant)

    def _on_tenant(self, before: Tenant | None, after: Tenant | None) -> None:
        if before and not (
            after and self._assumed.get(before.key) not in self._datastores.used_by(after)
        ):
            self._assumed.pop(before.key, None)

    async def place(self, state: TenantState) -> None:
        """The choice is stored before an account is made there."""
        tenant, storage = state.tenant, state.tenant.status.storage
        if not (storage.data_store_name or tenant.spec.data_store) and (
            name := self._first(tenant)
        ):
            storage.data_store_name = name
            raise Waiting("Placed", f"It goes to DataStore {name}.", retry_after=0)

    def _selector(self, tenant: Tenant) -> str | None:
        return tenant.annotations.get(SELECTOR_ANNOTATION, self._hub.options.datastore_selector)

    def _first(self, tenant: Tenant) -> str | None:
        """None if the default will do."""
        hub = self._hub
        # A backup tool may have brought it back, with its Secrets and without its status.
        known = data_of(hub, tenant.key, credentials.DATASTORE_CONFIG).get("DB_CONNECTION_STRING")
        for datastore in hub.list(DataStore):
            if ",".join(datastore.endpoints).encode() == known:
                return datastore.name
        default = hub.get(DataStore, hub.options.default_datastore)
        if self._selector(tenant) is not None or plan.why_closed(default):
            return self.choose(tenant)
        return dedicated_etcd.name_for(tenant) if dedicated_etcd.is_needed(hub, default) else None

    def choose(self, tenant: Tenant) -> str:
        datastores, load = self._hub.list(DataStore), Counter[str]()
        moved = self._assumed.keys() | {tenant.key}
        for name in (one.name for one in datastores):
            placed = self._hub.informer(Tenant).index_keys(_destination, name)
            load[name] = len(placed) - sum(key in placed for key in moved)
        load.update(name for key, name in self._assumed.items() if key != tenant.key)
        chosen = plan.least_loaded(datastores, self._selector(tenant) or "", load)
        self._assumed[tenant.key] = chosen
        return chosen
