"""Times backups, restores, clones and migrations. With tests/ on the PYTHONPATH."""

import asyncio
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from itertools import pairwise
from pathlib import Path

from aetcd import rpc
from floor import Floor
from timing import parser_for, settle, sized

from hangar._api.job import Job
from hangar._embedded import pki
from hangar._features.backup.resource import Backup, Restore
from hangar._kube.objects import CONFIG_MAP, Object, dig
from hangar._storage.etcd.client import EtcdClient, prefix_end
from hangar._support.home import Home

from harness import eventually
from harness.databases import MariaDB, Nats, PostgreSQL
from harness.etcd import ExternalEtcd
from harness.home import Hangar, temporary_home
from harness.killing import manager_of

SIZES = sized((10_000, 100_000), (100,))


class Bare:
    """Paged reads and batched writes, straight to the default datastore."""

    def __init__(self, hangar: Hangar) -> None:
        pairs = (
            pki.read_pair(Home(hangar.home), f"datastore/{name}") for name in ("ca", "client")
        )
        self._login = hangar.datastore()["spec"]["endpoints"], next(pairs).certificate, next(pairs)

    def read(self, prefix: bytes) -> list[tuple[bytes, bytes]]:
        async def work() -> list[tuple[bytes, bytes]]:
            etcd, found = EtcdClient(*self._login), []
            request = rpc.RangeRequest(key=prefix, range_end=prefix_end(prefix), limit=4000)
            while items := (await etcd.call("kv.Range", request)).kvs:
                found += [(item.key, item.value) for item in items]
                request.key = items[-1].key + b"\0"
            await etcd.close()
            return found

        return asyncio.run(work())

    def write(self, items: list[tuple[bytes, bytes]]) -> None:
        async def work() -> None:
            etcd = EtcdClient(*self._login)
            for at in range(0, len(items), 128):
                puts = [
                    rpc.PutRequest(key=key, value=value) for key, value in items[at : at + 128]
                ]
                await etcd.call(
                    "kv.Txn", rpc.TxnRequest(success=[{"request_put": p} for p in puts])
                )
            await etcd.close()

        asyncio.run(work())


def timed(work: Callable[..., object], *arguments: object) -> float:
    settle()
    began = time.monotonic()
    work(*arguments)
    return time.monotonic() - began


def fill(hangar: Hangar, bare: Bare, count: int) -> bytes:
    """Multiplies one stored ConfigMap, with random text in each."""
    blank = "x" * 900
    hangar.client("big").create(CONFIG_MAP, CONFIG_MAP.new("default/n000000", data={"a": blank}))
    hangar("stop", "big")
    prefix = f"/{hangar.schema('big')}/".encode()
    ((key, value),) = bare.read(prefix + b"configmaps/default/n")
    names = (b"n%06d" % number for number in range(count))
    texts = (value.replace(blank.encode(), os.urandom(450).hex().encode()) for _ in range(count))
    bare.write(
        [
            (key.replace(b"n000000", n), t.replace(b"n000000", n))
            for n, t in zip(names, texts, strict=True)
        ]
    )
    return prefix


def seconds_in(hangar: Hangar, model: type[Job], spec: Object) -> dict[str | None, float]:
    """Until it is complete: from its creation, from each phase, and from having kept the data."""
    settle()
    hangar.hub.apply(model.KIND, model.KIND.new("default/timed", spec=spec))
    first_seen = {None: time.monotonic()}

    def is_complete() -> bool:
        for resource in hangar.hub.follow(model, "default/timed"):
            first_seen.setdefault(phase := resource.phase, time.monotonic())
            if isinstance(resource, Restore) and resource.status.retained_tenant is not None:
                first_seen.setdefault("kept", time.monotonic())
            if phase == "Complete":
                return True
        return False

    eventually(is_complete, 300)
    eventually(
        lambda: (
            "kubehangar.io/restore" not in dig(hangar.tenant("big"), "metadata.annotations", {})
        )
    )
    hangar.hub.delete(model.KIND, "default/timed")
    return {start: first_seen["Complete"] - moment for start, moment in first_seen.items()}


def pause_of(hangar: Hangar, name: str, store: str) -> float:
    settle()
    hangar("migrate", name, "--to", store, "--timeout=20m")
    return hangar.tenant(name)["status"]["migration"]["pausedMilliseconds"] / 1000


def row(name: str, seconds: float, base: float, unit: str = "", target: float = 0) -> None:
    verdict = (
        f"{target:.3g}{unit} | {'met' if seconds <= target * base else 'missed'}"
        if target
        else "|"
    )
    print(f"| {name} | {seconds:.2f} | {seconds / base:.2f}{unit} | {verdict} |", flush=True)


def measure_size(hangar: Hangar, count: int, floor: float) -> None:
    bare, file = Bare(hangar), {"file": {"path": str(hangar.directory / f"{count}.hangar")}}
    hangar("create", "big")
    items = bare.read(prefix := fill(hangar, bare, count))
    row(f"{count}: bare read", read := timed(bare.read, prefix), read)
    row(f"{count}: bare write", write := timed(bare.write, items), write)
    backup = seconds_in(hangar, Backup, {"tenant": "big", "destination": file})[None]
    row(f"{count}: backup", backup, read, target=3)
    restore = seconds_in(hangar, Restore, {"tenant": "big", "source": file})
    copy = restore["kept"]
    row(f"{count}: keeping what a restore replaces", restore["Writing"] - copy, write)
    row(f"{count}: the copy in a restore", copy, write, target=3)
    hangar("start", "big")
    row(f"{count}: clone", timed(hangar, "clone", "big", "twin"), floor, " F", 1.5 + copy / floor)
    hangar("delete", "twin", "--purge")
    row(f"{count}: writes paused, etcd to etcd", pause_of(hangar, "big", "other"), floor, " F", 2)
    pid = manager_of(hangar).pid
    peak = Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0]
    print(f"| {count}: the manager's peak memory so far | | {int(peak) // 1024} MiB | | |")
    hangar("delete", "big", "--purge")


def measure_pairs(hangar: Hangar, stores: list[str], floor: float) -> None:
    hangar("create", "big")
    fill(hangar, Bare(hangar), SIZES[0])
    hangar("start", "big")
    for before, store in pairwise(("default", *stores, "other")):
        paused = pause_of(hangar, "big", store)
        row(f"{SIZES[0]}: writes paused, {before} to {store}", paused, floor, " F")
    hangar("delete", "big", "--purge")


def measure_api(hangar: Hangar, store: str) -> None:
    """Each request has a new connection."""
    hangar("create", "small", "--datastore", store)
    client, writes, lists = hangar.client("small"), [], []
    settle()
    for number in range(sized(200, 2)):
        began = time.monotonic()
        client.create(CONFIG_MAP, CONFIG_MAP.new(f"default/n{number}", data={"a": "x" * 900}))
        writes.append(time.monotonic() - began)
    for _ in range(20):
        began = time.monotonic()
        client.list(CONFIG_MAP, "default")
        lists.append(time.monotonic() - began)
    print(
        f"| {store} |",
        *(f"{1000 * statistics.median(times):.1f} |" for times in (writes, lists)),
        flush=True,
    )
    hangar("delete", "small", "--purge")


def main() -> None:
    rounds = parser_for(__doc__, rounds=3).parse_args().rounds
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        kinds = {"postgres": PostgreSQL} | sized({"maria": MariaDB, "nats": Nats}, {})
        servers = {name: stack.enter_context(kind()) for name, kind in kinds.items()}
        hangar = stack.enter_context(temporary_home(directory))
        hangar("tools", "fetch", "kine")
        (etcd := ExternalEtcd(hangar, directory)).start()
        stack.callback(etcd.stop)
        etcd.enable_auth()
        hangar.apply(
            *(server.manifest(name) for name, server in (servers | {"other": etcd}).items())
        )
        bare_start = Floor(stack)
        floor = statistics.median(settle() or bare_start.measure() for _ in range(rounds))
        print("| | seconds | ratio | target | |\n|---|---|---|---|---|")
        row("F", floor, floor, " F")
        for count in SIZES:
            measure_size(hangar, count, floor)
        measure_pairs(hangar, list(servers), floor)
        print("\n| | write, ms | list of 200, ms |\n|---|---|---|")
        for store in ("default", *servers):
            measure_api(hangar, store)


if __name__ == "__main__":
    main()
