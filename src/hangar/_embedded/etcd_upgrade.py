"""Moving the hub's etcd and the default datastore to a newer version."""

import asyncio
import http.client
import json
import time
from collections.abc import Callable
from contextlib import closing, suppress

from hangar._binaries import catalog
from hangar._binaries.cache import Cache
from hangar._embedded import lifecycle, pki
from hangar._embedded import manifest as manifests
from hangar._embedded.manifest import Manifest
from hangar._storage.etcd import versions
from hangar._storage.etcd.connection import Connection, Login, explained
from hangar._storage.etcd.snapshots import Verifier
from hangar._storage.stores import Directory
from hangar._support import tls
from hangar._support.errors import BadInput, TimedOut
from hangar._support.files import locked
from hangar._support.home import Home, system_workload

_ETCDS = {"hub-etcd": system_workload("hub"), "datastore": system_workload("datastore")}


def route(current: str, wanted: str, newest_of: Callable[[str], str]) -> list[str]:
    """The versions to run in turn. `newest_of` gives the newest patch of a minor version."""
    first, last = catalog.order(current)[1], catalog.order(wanted)[1]
    if last < first:
        raise BadInput(f"{versions.objection(current, wanted)}")
    if first < last and versions.objection(current, f"3.{first + 1}.0"):
        first -= 1
    stops = [newest_of(f"3.{minor}") for minor in range(first + 1, last)]
    return [*stops, wanted] if wanted != current else []


def _login(home: Home, name: str) -> Login:
    return Login(
        pki.read_pair(home, f"{name}/ca").certificate, pki.read_pair(home, f"{name}/client")
    )


def _has_migrated(home: Home, manifest: Manifest, name: str) -> bool:
    """It does so a moment after its start, and the next version cannot skip that."""
    login = _login(home, name)
    assert login.identity
    context = tls.client_context(login.ca, login.identity.certificate, login.identity.key)
    connection = http.client.HTTPSConnection(*manifest.address(name), timeout=5, context=context)
    with closing(connection), suppress(OSError, http.client.HTTPException):
        connection.request("GET", "/version")
        agreed = json.load(connection.getresponse())["etcdcluster"]
        return bool(agreed.rpartition(".")[0] == manifest.etcd_version.rpartition(".")[0])
    return False


async def _save(home: Home, manifest: Manifest, name: str) -> None:
    async with Connection(str(manifest.address(name)), _login(home, name)) as etcd:
        with explained(f"The etcd of {_ETCDS[name]}"):
            chunks = Verifier("What etcd sent").watch(etcd.snapshot(1800))
            await Directory(home.volumes / _ETCDS[name]).write(
                f"etcd-{manifest.etcd_version}.db", chunks
            )


def move(
    home: Home, cache: Cache, version: str, deadline: float, say: Callable[[str], None]
) -> None:
    """One stop of the route, for a home that is up. The manifest is the only state, so a move
    that is killed is either done by the next start, or begun again."""
    with locked(home.run / "etcd-upgrade.lock"):
        manifest = manifests.read(home)
        assert manifest
        # Another command may have taken the home further meanwhile.
        if catalog.order(manifest.etcd_version)[:2] <= catalog.order(version)[:2]:
            _move(home, cache, manifest, version, deadline, say)


def _move(
    home: Home,
    cache: Cache,
    manifest: Manifest,
    version: str,
    deadline: float,
    say: Callable[[str], None],
) -> None:
    say(f"Moving from etcd {manifest.etcd_version} to {version}.")
    for name, workload in _ETCDS.items():
        while not _has_migrated(home, manifest, name):
            if time.monotonic() > deadline:
                short = workload.partition(".")[2]
                raise TimedOut(
                    f"The {short}'s etcd is not ready. See `hangar logs --system {short}`."
                )
            time.sleep(0.1)
        asyncio.run(_save(home, manifest, name))
    if manifest.etcd_version.startswith("3.5.") and versions.is_at_least(version, "3.6.0"):
        _restart(home, cache, deadline, versions.SHEDDING_THE_LOG)
    manifests.write(home, manifest._replace(etcd_version=version))
    _restart(home, cache, deadline, {})


def _restart(home: Home, cache: Cache, deadline: float, flags: dict[str, str]) -> None:
    lifecycle.start(home, cache, deadline, flags)
    lifecycle.wait_for(home, list(_ETCDS.values()), deadline, lambda _: None)
