"""The embedded hub's own resources, into an archive and back."""

import asyncio
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import msgspec

from hangar._api.datastore import DataStore
from hangar._binaries.cache import Cache
from hangar._embedded import lifecycle, pki
from hangar._embedded import manifest as manifests
from hangar._features.backup import archive
from hangar._storage.etcd.client import EtcdClient
from hangar._storage.etcd.connection import explained
from hangar._storage.etcd.keyspace import EtcdKeyspace
from hangar._storage.keyspace import Page, Record
from hangar._storage.stores import Directory, Store
from hangar._supervisor import records
from hangar._support import clock
from hangar._support.errors import BadInput
from hangar._support.files import write_private
from hangar._support.home import Home, system_workload

_PREFIX = "/registry"
_KEYS = b"-encryption-keys"
_FOR_ENCRYPTION = re.compile(rb"kubehangar\.io/encryptions/|secrets/.*-(encryption-keys$|kms-)")
_KEYRING = re.compile(rb'\{"format":[0-9]+,"salt":"([^"]+)"')
# It has this home's address and certificates, and the manager makes it again.
_THE_HOMES_OWN = b"kamaji.clastix.io/datastores/default"


@asynccontextmanager
async def _keyspace(home: Home) -> AsyncIterator[EtcdKeyspace]:
    manifest = manifests.read(home)
    assert manifest
    ca, client = (pki.read_pair(home, f"hub-etcd/{name}") for name in ("ca", "client"))
    etcd = EtcdClient([str(manifest.address("hub-etcd"))], ca.certificate, client)
    try:
        yield EtcdKeyspace(etcd, f"{_PREFIX}/".encode(), lambda: explained("The hub's etcd"))
    finally:
        await etcd.close()


async def _save(home: Home, store: Store, path: str, passphrase: bytes | None) -> int:
    writer = archive.Writer("hub", passphrase)
    async with _keyspace(home) as keyspace:
        revision = await keyspace.revision()
        manifest = archive.Manifest(
            "hub", "the hub", clock.timestamp(clock.now()), revision, _PREFIX
        )
        await store.write(path, writer.stream(manifest, keyspace.pages(revision)))
    return writer.keys


def save(home: Home, store: Store, path: str, passphrase: bytes | None) -> int:
    """Returns the number of keys."""

    async def work() -> int:
        if await store.has(path):
            raise BadInput(f"{path} exists. Choose another name, or delete it.")
        return await _save(home, store, path, passphrase)

    return asyncio.run(work())


async def _pages(store: Store, path: str, passphrase: bytes | None) -> AsyncIterator[Page]:
    await (reader := archive.Reader(path, store.read(path), passphrase)).open()
    async for page in reader.pages():
        yield page


def _salt_of(secret: bytes | None) -> bytes | None:
    """It is the same for all of a keyring's life."""
    found = _KEYRING.search(secret or b"")
    return found and found[1]


async def _keep_keys(keyspace: EtcdKeyspace, before: AsyncIterator[Page]) -> None:
    """Tenants' data does not go back in time with the hub, so its keys must not either."""
    live = {r.key: r async for page in before for r in page if _FOR_ENCRYPTION.match(r.key)}
    for key, ring in live.items():
        if not (key.endswith(_KEYS) and (salt := _salt_of(ring.value))):
            continue
        (restored,) = await keyspace.values([key])
        if _salt_of(restored) in (None, salt):
            tenant = key.removeprefix(b"secrets/").removesuffix(_KEYS)
            resource = b"kubehangar.io/encryptions/" + tenant
            logins = [r for r in live.values() if r.key.startswith(b"secrets/%b-kms-" % tenant)]
            await keyspace.write([ring, live.get(resource, Record(resource, None)), *logins])


def restore(
    home: Home, cache: Cache, store: Store, path: str, passphrase: bytes | None, deadline: float
) -> None:
    """Of an archive that has been verified. It leaves the home down."""
    before = Directory(home.hub_before_restore.parent), home.hub_before_restore.name, None

    async def work() -> None:
        if not home.half_restored.exists():
            await _save(home, *before)
        write_private(home.half_restored, b"")
        async with _keyspace(home) as keyspace:
            await keyspace.clear()
            async for page in _pages(store, path, passphrase):
                await keyspace.write([r for r in page if not _is_embedded_default(r)])
            if home.hub_before_restore.exists():
                await _keep_keys(keyspace, _pages(*before))

    if home.manifest.exists():
        lifecycle.stop(home, deadline, purge=False)
    # Half a hub must not start: its garbage collector would delete what has no owner yet.
    for name in ("hub", "manager"):
        records.discard(home.workloads / system_workload(name))
    lifecycle.start(home, cache, deadline, only_hub_etcd=True)
    lifecycle.wait_for(home, [system_workload("hub")], deadline, lambda _: None)
    asyncio.run(work())
    home.half_restored.unlink()
    lifecycle.stop(home, deadline, purge=False)


def _is_embedded_default(record: Record) -> bool:
    if record.key != _THE_HOMES_OWN:
        return False
    return msgspec.json.decode(record.value or b"", type=DataStore).is_embedded
