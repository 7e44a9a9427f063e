"""Keyrings in their Secrets, and the steps that give a tenant's replicas its keyring."""

from collections.abc import Callable
from contextlib import suppress

import msgspec

from hangar._api import names
from hangar._api.tenant import Tenant, TenantSecret
from hangar._controller.hub import HubClient
from hangar._features.encryption import plan
from hangar._features.encryption.keyring import FORMAT, PLAIN, Keyring
from hangar._features.encryption.plan import plan_sidecars
from hangar._features.encryption.plugins import PluginRunner
from hangar._features.encryption.resource import KEYRING_SECRET, KEYS_FINALIZER, Encryption
from hangar._features.tenant.state import TenantState
from hangar._kube.model import ObjectMeta, Versioned
from hangar._runtime.base import Runtime
from hangar._support.errors import Stalled, Waiting

_KEYRING = "keyring"
_KEPT_FOR = f"{names.HANGAR}/kept-for"


class Keyrings:
    """The Secret has no owner, and a finalizer: it must last as long as the data."""

    def __init__(self, hub: HubClient, runtime: Runtime) -> None:
        self.hub = hub
        self.plugins = PluginRunner(hub, runtime)
        self.listeners: list[Callable[[str], None]] = []
        """Called with a tenant's namespace/name when its replicas have caught up."""
        self._planned: dict[str, str] = {}
        self._served: dict[str, str] = {}
        """Keyrings' stamps. A new manager learns both again at each tenant's first reconcile."""

    def secret(self, key: str) -> TenantSecret | None:
        return self.hub.get(TenantSecret, f"{key}-{KEYRING_SECRET}")

    def of(self, key: str) -> Keyring | None:
        secret, encryption, name = (
            self.secret(key),
            self.hub.get(Encryption, key),
            f"{key}-{KEYRING_SECRET}",
        )
        if secret and (place := secret.annotations.get(_KEPT_FOR)):
            raise Stalled(
                "KeysOfKeptData",
                f"Secret {name} has the keys to an earlier tenant's data in {place}. Create the "
                "tenant with that DataStore and schema, or under another name. If that data is "
                "not needed, remove the Secret's finalizer and delete it and the Encryption.",
                retry_after=5,
            )
        listed = encryption.status.keys if encryption else []
        if not secret and all(one.key_id == str(PLAIN) for one in listed):
            return None
        stored = secret.data.get(_KEYRING, b"") if secret else b""
        try:
            if msgspec.json.decode(stored, type=Versioned).format > FORMAT:
                raise Stalled("KeysTooNew", f"Secret {name} is a newer Hangar's. Upgrade Hangar.")
            return msgspec.json.decode(stored, type=Keyring)
        except msgspec.DecodeError:
            raise Stalled(
                "KeysMissing",
                f"Secret {name}, with the keys to the data, is {'damaged' if secret else 'gone'}. "
                "Put it back, or delete the tenant and restore it from a backup.",
                retry_after=10,
            ) from None

    def if_readable(self, key: str) -> Keyring | None:
        """For those who leave it to the Ready condition to say why it is not."""
        with suppress(Stalled):
            return self.of(key)
        return None

    async def save(self, key: str, ring: Keyring) -> None:
        tenant, current = key.partition("/")[2], self.secret(key)
        if not current and ring.last_number:
            raise Waiting("Deleting", f"The keyring of {key} has gone meanwhile.", retry_after=1)
        files = plan_sidecars(ring, tenant).files
        data = {_KEYRING: msgspec.json.encode(ring)} | {
            f.source[1]: f.content for f in files if f.source
        }
        labels = {
            names.PROJECT_LABEL: "kamaji",
            names.NAME_LABEL: tenant,
            names.COMPONENT_LABEL: KEYRING_SECRET,
        }
        finalizers = [] if current else [KEYS_FINALIZER]
        metadata = ObjectMeta.of(f"{key}-{KEYRING_SECRET}", labels=labels, finalizers=finalizers)
        # Until it is complete, pods of an earlier revision mount the former entries.
        await self.hub.ensure(
            TenantSecret(metadata, data), current, exact=ring.phase == "Complete"
        )

    def is_served(self, key: str, ring: Keyring) -> bool:
        """Whether every replica runs with it."""
        return self._served.get(key) == ring.stamp

    async def add_encryption_config(self, state: TenantState) -> None:
        """Gives the Workload its EncryptionConfiguration, and a KMS plugin for each remote key."""
        tenant, secret = state.tenant, self.secret(state.tenant.key)
        if secret and secret.annotations.get(_KEPT_FOR) == _place_of(tenant):
            await self.hub.annotate(secret, {_KEPT_FOR: None})  # This tenant has that data.
        ring = self.of(tenant.key)
        if not (ring and self.is_served(tenant.key, ring)):
            await self.forget(tenant.key)  # Before any replica changes.
        if not ring:
            return
        self._planned[tenant.key] = ring.stamp
        own = plan_sidecars(ring, tenant.name, self.hub.options.hangar_image)
        state.sidecars = state.sidecars.plus(own)
        for remote in filter(None, (key.remote for key in ring.keys)):
            state.egress.update(plan.destinations(remote.provider))
        if ring.phase != "Complete":
            state.is_rotating = state.stays_awake = True

    async def note_served(self, state: TenantState) -> None:
        """Wakes the rotation once every replica runs with the keyring that was planned."""
        key = state.tenant.key
        if state.is_up_to_date and (stamp := self._planned.get(key)) not in (
            None,
            self._served.get(key),
        ):
            self._served[key] = str(stamp)
            for listener in self.listeners:
                listener(key)

    async def forget(self, key: str) -> None:
        self._planned.pop(key, None)
        self._served.pop(key, None)

    async def release(self, state: TenantState) -> None:
        """Once the tenant's data is gone, or is kept."""
        hub, tenant, secret = self.hub, state.tenant, self.secret(state.tenant.key)
        if secret and _KEPT_FOR in secret.annotations:
            return
        if tenant.keeps_data:
            if secret and tenant.status.storage.setup.schema:
                await hub.annotate(secret, {_KEPT_FOR: _place_of(tenant)})
            return
        await hub.delete(hub.get(Encryption, tenant.key))
        if secret:
            await hub.delete(await hub.patch(secret, {"metadata": {"finalizers": None}}))
        # A tenant of the same name must not find them.
        if hub.get(Encryption, tenant.key) or self.secret(tenant.key):
            raise Waiting("Deleting", "Waiting for its encryption keys to go.", retry_after=0.1)


def _place_of(tenant: Tenant) -> str:
    return f"{tenant.status.storage.data_store_name}/{tenant.status.storage.setup.schema}"
