"""Encrypting values again while they are copied: under a KMS, they are bound to their place."""

import os
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AsyncExitStack

from hangar._api.tenant import Tenant
from hangar._features.encryption.keyring import Key, Keyring, Remote
from hangar._features.encryption.keyrings import Keyrings
from hangar._features.encryption.plugins import opens
from hangar._kms import values
from hangar._kms.protocol import KmsError, Plugin, Wrapped
from hangar._storage.keyspace import Page, Record
from hangar._storage.resources import Directories
from hangar._support.errors import HangarError, Stalled

_BOUND_TO_PLACE = (b"k8s:enc:aesgcm:", b"k8s:enc:kms:")
_MAX_SEEDS = 10_000


def _path(prefix: str, record: Record) -> bytes:
    return b"%b/%b" % (prefix.encode(), record.key)


class Cipher(AsyncExitStack):
    """With a tenant's keyring, and plugins that run for as long as this is open."""

    def __init__(self, keyrings: Keyrings, tenant: Tenant) -> None:
        super().__init__()
        self._keyrings = keyrings
        self._tenant = tenant
        self._plugins: dict[str, Plugin] = {}
        self._openers: dict[str, Plugin] = {}
        self._seeds: dict[tuple[str, Wrapped], bytes] = {}
        self._own_seeds: dict[str, tuple[bytes, Wrapped]] = {}

    @property
    def ring(self) -> Keyring | None:
        return self._keyrings.of(self._tenant.key)

    @property
    def keys(self) -> tuple[Key, ...]:
        return (*ring.keys, *ring.retired) if (ring := self.ring) else ()

    async def opened(
        self, pages: AsyncIterator[Page], keys: Sequence[Key], prefix: str, new_prefix: str
    ) -> AsyncIterator[Page]:
        """Values under other keys, as from a user's own configuration, stay as they are."""
        by_name = {key.name: key for key in keys}
        async for page in pages:
            yield [
                await self._open(record, by_name, prefix, new_prefix)
                if record.value and record.value.startswith(values.MARK)
                else record
                for record in page
            ]

    async def plain(self, record: Record, prefix: str) -> Record:
        """A value of the tenant's own, opened where it lies."""
        if not (record.value and record.value.startswith(values.MARK)):
            return record
        return await self._open(record, {key.name: key for key in self.keys}, prefix, prefix)

    def staleness(self) -> Callable[[Record], bool]:
        """Tells whether a value is not as `sealed` would write it, and could be made so."""
        ring, known = self.ring, {key.name for key in self.keys}
        writer = ring and ring.key(ring.writer)
        covered = Directories(writer.resources if writer else ())
        current = (writer.name, ring.remote_id) if ring and writer else None

        def is_stale(record: Record) -> bool:
            wanted = current if covered.resource_at(record.key) else None
            if not (sealed := values.parse(record.value)):
                return bool(wanted and record.value)
            found = sealed.key, sealed.wrapped.key_id if sealed.wrapped else ""
            return sealed.key in known and found != wanted

        return is_stale

    def is_bound_to_prefix(self, record: Record) -> bool:
        """Under one of the tenant's own keys."""
        sealed = values.parse(record.value)
        return bool(sealed and sealed.wrapped and any(key.name == sealed.key for key in self.keys))

    async def sealed(self, page: Page, prefix: str) -> Page:
        """As the tenant's API servers would write them."""
        if not (writer := (ring := self.ring) and ring.key(ring.writer)):
            return page
        covered = Directories(writer.resources)
        if page and not any(record.value and covered.resource_at(record.key) for record in page):
            return page  # Without starting a plugin.
        secret, wrapped = await self._own_seed(writer) if writer.remote else (writer.secret, None)

        def seal(record: Record) -> Record:
            resource = covered.resource_at(record.key)
            if not (resource and record.value) or record.value.startswith(values.MARK):
                return record
            name, path = f"{writer.name}_{resource}", _path(prefix, record)
            return record._replace(value=values.seal(record.value, name, secret, wrapped, path))

        return list(map(seal, page))

    async def moved(self, page: Page, prefix: str, new_prefix: str) -> Page:
        """Each under the same key and seed."""
        if prefix == new_prefix:
            return page
        by_name, moved = {key.name: key for key in self.keys}, []
        for record in page:
            sealed = values.parse(record.value)
            if sealed and record.value and record.value.startswith(_BOUND_TO_PLACE):
                plain = (await self._open(record, by_name, prefix, new_prefix)).value or b""
                seed = await self._secret(by_name[sealed.key], sealed.wrapped)
                name, path = f"{sealed.key}_{sealed.resource}", _path(new_prefix, record)
                record = record._replace(
                    value=values.seal(plain, name, seed, sealed.wrapped, path)
                )
            moved.append(record)
        return moved

    async def _open(
        self, record: Record, keys: dict[str, Key], prefix: str, new_prefix: str
    ) -> Record:
        sealed = values.parse(record.value)
        assert sealed
        assert record.value
        if key := keys.get(sealed.key):
            try:
                secret = await self._secret(key, sealed.wrapped)
                return record._replace(value=sealed.open(secret, _path(prefix, record)))
            except ValueError:
                name = record.key.decode(errors="replace")[:300]
                message = f"The value at {name!r} does not open with its key. Use another copy."
                raise HangarError(message) from None
        if prefix != new_prefix and record.value.startswith(_BOUND_TO_PLACE):
            raise Stalled(
                "EncryptedForPrefix",
                "Some values are encrypted with your own aesgcm or KMS configuration for the "
                f"prefix {prefix}, and would not open under {new_prefix}. Rewrite them with "
                "secretbox or identity first.",
            )
        return record

    async def _secret(self, key: Key, wrapped: Wrapped | None) -> bytes:
        if not (key.remote and wrapped):
            return key.secret
        if (key.name, wrapped) not in self._seeds:
            if len(self._seeds) >= _MAX_SEEDS:
                self._seeds.clear()
            plugin = await self._opener(key.name, key.remote)
            self._seeds[key.name, wrapped] = await plugin.decrypt(wrapped)
        return self._seeds[key.name, wrapped]

    async def _own_seed(self, writer: Key) -> tuple[bytes, Wrapped]:
        if writer.remote and writer.name not in self._own_seeds:
            plugin, seed = await self._plugin(writer.remote), os.urandom(32)
            self._own_seeds[writer.name] = seed, await plugin.encrypt(seed)
        return self._own_seeds[writer.name]

    async def _plugin(self, remote: Remote) -> Plugin:
        ring = self.ring
        assert ring
        if remote.config_hash not in self._plugins:
            running = self._keyrings.plugins.run(
                self._tenant, ring, remote.provider, remote.credentials
            )
            self._plugins[remote.config_hash] = await self.enter_async_context(running)
        return self._plugins[remote.config_hash]

    async def _opener(self, name: str, wanted: Remote) -> Plugin:
        """Only providers in the tenant's own keyring are run, and never one from an archive."""
        if name in self._openers:
            return self._openers[name]
        own = sorted(self.keys, key=lambda key: (key.name != name, -key.number))
        cause = ""
        for remote in (key.remote for key in own if key.remote):
            try:
                if await opens(plugin := await self._plugin(remote), wanted.sample):
                    self._openers[name] = plugin
                    return plugin
            except KmsError as error:
                cause = cause or f" {error}"
        raise KmsError(
            f"The data is under the remote key {wanted.sample.key_id[:200]!r}, which no "
            f"provider of tenant {self._tenant.name} opens.{cause} "
            "Check that the KMS answers, or first encrypt the tenant with that key."
        )
