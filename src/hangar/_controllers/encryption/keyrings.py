"""Keyrings in their Secrets, and which of them the replicas have."""

from collections.abc import Callable

import msgspec

from hangar._api import names
from hangar._kube.client import Client
from hangar._kube.informer import Informer
from hangar._kube.objects import (
    SECRET,
    Object,
    annotations_of,
    dig,
    encode_data,
    key_of,
    secret_data,
)
from hangar._plan.encryption import sidecars
from hangar._plan.encryption.keyring import FORMAT, PLAIN, Keyring
from hangar._support.errors import Stalled, Waiting

_KEYRING = "keyring"
_KEPT_FOR = f"{names.HANGAR}/kept-for"


class _Versioned(msgspec.Struct):
    format: int


class Keyrings:
    """The Secret has no owner, and a finalizer: it must last as long as the data."""

    def __init__(self, hub: Client, secrets: Informer, encryptions: Informer) -> None:
        self.listeners: list[Callable[[str], None]] = []
        """Called with a tenant's key when its replicas have caught up."""
        self._hub = hub
        self._secrets = secrets
        self._encryptions = encryptions
        self._served: dict[str, str] = {}

    def of(self, key: str) -> Keyring | None:
        secret = self._secrets.get(name := f"{key}-{sidecars.SECRET}")
        if place := annotations_of(secret).get(_KEPT_FOR):
            raise Stalled(
                "KeysOfKeptData",
                f"Secret {name} has the keys to an earlier tenant's data in {place}. Create the "
                "tenant with that DataStore and schema, or under another name. If that data is "
                "not needed, remove the Secret's finalizer and delete it and the Encryption.",
                retry_after=5,
            )
        listed = dig(self._encryptions.get(key), "status.keys", [])
        if not secret and all(one["keyID"] == str(PLAIN) for one in listed):
            return None
        stored = secret_data(secret).get(_KEYRING, b"")
        try:
            if msgspec.json.decode(stored, type=_Versioned).format > FORMAT:
                raise Stalled("KeysTooNew", f"Secret {name} is a newer Hangar's. Upgrade Hangar.")
            return msgspec.json.decode(stored, type=Keyring)
        except msgspec.DecodeError:
            raise Stalled(
                "KeysMissing",
                f"Secret {name}, with the keys to the data, is {'damaged' if secret else 'gone'}. "
                "Put it back, or delete the tenant and restore it from a backup.",
                retry_after=10,
            ) from None

    async def save(self, key: str, ring: Keyring) -> None:
        name, tenant = f"{key}-{sidecars.SECRET}", key.partition("/")[2]
        files = sidecars.plan_sidecars(ring, tenant).files
        data = encode_data(
            {_KEYRING: msgspec.json.encode(ring)}
            | {file.source[1]: file.content for file in files if file.source}
        )
        if current := self._secrets.get(name):
            # Until then, pods of an earlier revision mount them.
            unused = dict.fromkeys(current["data"] if ring.phase == "Complete" else ())
            unchanged = {"resourceVersion": current["metadata"]["resourceVersion"]}
            changes = {"metadata": unchanged, "data": unused | data}
            self._secrets.remember(await self._hub.patch(SECRET, name, changes))
            return
        if ring.last_number:
            raise Waiting("Deleting", f"Secret {name} has gone meanwhile.", retry_after=1)
        labels = {
            names.PROJECT_LABEL: "kamaji",
            names.NAME_LABEL: tenant,
            names.COMPONENT_LABEL: sidecars.SECRET,
        }
        metadata = {"labels": labels, "finalizers": [names.KEYS_FINALIZER]}
        self._secrets.remember(
            await self._hub.create(SECRET, SECRET.new(name, metadata, data=data))
        )

    async def claim(self, key: str, datastore: str, schema: str) -> None:
        """For a tenant that has that data."""
        if self._kept_for(key) == f"{datastore}/{schema}":
            await self._mark(key, None)

    async def release(self, tenant: Object) -> None:
        """Once its data is gone, or is kept."""
        key, storage = key_of(tenant), dig(tenant, "status.storage", {})
        if self._kept_for(key):
            return
        if not names.keeps_data(tenant):
            await self._erase(key)
            # A tenant of the same name must not find them.
            if self._encryptions.get(key) or self._secrets.get(f"{key}-{sidecars.SECRET}"):
                raise Waiting(
                    "Deleting", "Waiting for its encryption keys to go.", retry_after=0.1
                )
        elif self._secrets.get(f"{key}-{sidecars.SECRET}") and "setup" in storage:
            await self._mark(key, f"{storage['dataStoreName']}/{storage['setup']['schema']}")

    def _kept_for(self, key: str) -> str | None:
        return annotations_of(self._secrets.get(f"{key}-{sidecars.SECRET}")).get(_KEPT_FOR)

    async def _mark(self, key: str, place: str | None) -> None:
        changes = {"metadata": {"annotations": {_KEPT_FOR: place}}}
        self._secrets.remember(await self._hub.patch(SECRET, f"{key}-{sidecars.SECRET}", changes))

    async def _erase(self, key: str) -> None:
        if encryption := self._encryptions.get(key):
            await self._hub.delete(names.ENCRYPTION, key, encryption["metadata"]["uid"])
        if self._secrets.get(name := f"{key}-{sidecars.SECRET}"):
            await self._hub.patch(SECRET, name, {"metadata": {"finalizers": None}})
            await self._hub.delete(SECRET, name)

    def is_served(self, key: str, ring: Keyring) -> bool:
        return self._served.get(key) == ring.stamp

    def note(self, key: str, served: Keyring | None) -> None:
        """With what every replica runs, and None before any of them may change."""
        before = self._served.pop(key, None)
        if served:
            self._served[key] = served.stamp
            for listener in self.listeners if served.stamp != before else ():
                listener(key)
