"""Chooses DataStores for the tenants that name none."""

from collections import Counter

from hangar._api import names
from hangar._controllers.context import Context
from hangar._kube.objects import Object, dig, key_of, secret_data
from hangar._plan import credentials, shards


class Shards:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._promised: dict[str, str] = {}
        """Choices that a tenant's status may not show yet."""
        context.tenants.listeners.append(self._on_tenant)

    def _on_tenant(self, before: Object, after: Object) -> None:
        key = key_of(before or after)
        if not after or self._promised.get(key) in self._context.datastores_of(after):
            self._promised.pop(key, None)

    def place(self, tenant: Object) -> str | None:
        """For a new tenant, unless the default will do."""
        context = self._context
        if dig(tenant, "status.storage.dataStoreName") or dig(tenant, "spec.dataStore"):
            return None
        default = context.datastores.get(context.policy.default_datastore)
        text = shards.selector_of(tenant, context.policy.datastore_selector)
        # A backup tool may have brought it back, with its Secrets and without its status.
        config = secret_data(
            context.secrets.get(f"{key_of(tenant)}-{credentials.DATASTORE_CONFIG}")
        )
        for name, datastore in context.datastores.objects.items():
            endpoints = ",".join(dig(datastore, "spec.endpoints", [])).encode()
            if endpoints == config.get("DB_CONNECTION_STRING"):
                return name
        if text is None and not (default and shards.why_closed(default)):
            return None
        return self.choose(tenant)

    def choose(self, tenant: Object) -> str:
        context, key = self._context, key_of(tenant)
        load = Counter(
            self._promised.get(other_key)
            or dig(
                other,
                "status.migration.target"
                if names.is_migrating(other)
                else "status.storage.dataStoreName",
            )
            or dig(other, "spec.dataStore", "")
            for other_key, other in context.tenants.objects.items()
            if other_key != key
        )
        text = shards.selector_of(tenant, context.policy.datastore_selector) or ""
        self._promised[key] = shards.least_loaded(context.datastores.objects.values(), text, load)
        return self._promised[key]
