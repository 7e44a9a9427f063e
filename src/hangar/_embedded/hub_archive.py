"""The embedded hub's own resources, into an archive and back."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import msgspec

from hangar._api import names
from hangar._data import archive
from hangar._data.stores import Store
from hangar._datastores.etcd.client import EtcdClient
from hangar._datastores.etcd.connection import explained
from hangar._datastores.etcd.keyspace import EtcdKeyspace
from hangar._datastores.keyspace import Record
from hangar._embedded import lifecycle, pki
from hangar._embedded import manifest as manifests
from hangar._kube.objects import dig
from hangar._support import clock
from hangar._support.errors import BadInput
from hangar._support.files import write_private
from hangar._support.home import Home, system_workload
from hangar._toolbox.cache import Cache

_PREFIX = "/registry"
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


def save(home: Home, store: Store, path: str, passphrase: bytes | None) -> int:
    """Returns the number of keys."""

    async def work() -> int:
        if await store.has(path):
            raise BadInput(f"{path} exists. Choose another name, or delete it.")
        writer = archive.Writer("hub", passphrase)
        async with _keyspace(home) as keyspace:
            revision = await keyspace.revision()
            manifest = archive.Manifest(
                "hub", "the hub", clock.timestamp(clock.now()), revision, _PREFIX
            )
            await store.write(path, writer.stream(manifest, keyspace.pages(revision)))
        return writer.keys

    return asyncio.run(work())


def restore(
    home: Home, cache: Cache, store: Store, path: str, passphrase: bytes | None, deadline: float
) -> None:
    """Of an archive that has been verified. It leaves the home down."""

    async def work() -> None:
        await (reader := archive.Reader(path, store.read(path), passphrase)).open()
        async with _keyspace(home) as keyspace:
            await keyspace.clear()
            async for page in reader.pages():
                await keyspace.write([r for r in page if not _is_embedded_default(r)])

    if home.manifest.exists():
        lifecycle.stop(home, deadline, purge=False)
    # Half a hub must not start: its garbage collector would delete what has no owner yet.
    lifecycle.start(home, cache, deadline, only_hub_etcd=True)
    lifecycle.wait_for(home, [system_workload("hub")], deadline, lambda _: None)
    write_private(home.half_restored, b"")
    asyncio.run(work())
    home.half_restored.unlink()
    lifecycle.stop(home, deadline, purge=False)


def _is_embedded_default(record: Record) -> bool:
    if record.key != _THE_HOMES_OWN:
        return False
    ca = dig(msgspec.json.decode(record.value or b"{}"), "spec.tlsConfig.certificateAuthority")
    return bool(dig(ca, "certificate.secretReference.name") == names.DEFAULT_DATASTORE_SECRET)
