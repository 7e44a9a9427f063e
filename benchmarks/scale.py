"""Hubs with 100 and 1,000 tenants, with two managers, and with 10 and 30 that start at once."""

import asyncio
import re
import statistics
import tempfile
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, aclosing, contextmanager, suppress
from pathlib import Path

import psutil
from floor import Floor
from timing import parser_for, row, settle, sized

from hangar._api.tenant import Tenant
from hangar._features.tenant.plan.protection import plan_protection
from hangar._kube import kubeconfig
from hangar._kube.client import Client
from hangar._kube.objects import CONFIG_MAP, CRD, NAMESPACE, SECRET, Object
from hangar._support.tasks import mapped

from harness import eventually, nodeless, tenant_manifest
from harness.etcd import ExternalEtcd
from harness.home import Hangar, manager, temporary_home
from harness.names import TENANT
from harness.objects import condition_of, is_true

FEW = sized(100, 5)
REST_SECONDS = sized(60, 1)
PATIENCE = 4  # Times what the bare processes took.
REWRITABLE = (TENANT, SECRET, CONFIG_MAP, CRD, NAMESPACE, *{k for k, _ in plan_protection()})


@contextmanager
def home() -> Iterator[Hangar]:
    """Without a spare, which would hide what the other tenants add to a start."""
    with tempfile.TemporaryDirectory() as scratch, temporary_home(Path(scratch)) as hangar:
        hangar("up")
        settle()
        yield hangar


def process(hangar: Hangar, role: str) -> psutil.Process:
    (pid,) = (pids[0] for name, pids in hangar.processes().items() if name.startswith(role))
    return psutil.Process(pid)


def cpu_seconds(of: psutil.Process) -> float:
    return sum(of.cpu_times()[:2])


async def provision(
    hangar: Hangar, count: int, replicas: int = 0, namespaces: Sequence[str] = ("default",)
) -> float:
    """From the first request until the last tenant is as asked."""
    reason, done = "Ready" if replicas else "Stopped", set()
    async with Client(kubeconfig.load(hangar.hub_kubeconfig)) as hub:
        began = time.monotonic()
        keys = [f"{namespaces[n % len(namespaces)]}/t{n}" for n in range(count)]
        await mapped(lambda key: hub.create(TENANT, tenant_manifest(key, replicas)), keys, 32)
        while len(done) < count:
            async with aclosing(hub.watch(TENANT, seconds=60, resourceVersion="0")) as changes:
                async for _, tenant in changes:
                    if condition_of(tenant, "Ready").get("reason") == reason:
                        done.add(tenant["metadata"]["name"])
                    if len(done) == count:
                        break
        return time.monotonic() - began


def written(hangar: Hangar) -> dict[str, list[Object]]:
    """By tenant: itself, and then what it owns."""
    found = {tenant["metadata"]["name"]: [tenant] for tenant in hangar.hub.items(TENANT)}
    for kind in (SECRET, CONFIG_MAP):
        for owned in hangar.hub.items(kind, "default"):
            found[owned["metadata"]["ownerReferences"][0]["name"]].append(owned)
    return found


async def write_bare(hangar: Hangar, tenants: dict[str, list[Object]]) -> float:
    """One write for each object and one for each status, with the manager stopped."""

    def unborn(resource: Object, **more: object) -> Object:
        kept = ("name", "namespace", "labels", "annotations", "finalizers")
        metadata = {field: value for field, value in resource["metadata"].items() if field in kept}
        return resource | {"metadata": metadata | more}

    async def write(tenant: Object, *owned: Object) -> None:
        made = await hub.create(TENANT, unborn(tenant))
        for one in owned:
            kind = SECRET if one["kind"] == SECRET.name else CONFIG_MAP
            await hub.create(
                kind, unborn(one, ownerReferences=[Tenant.parse(made).as_owner().to_dict()])
            )
        key = f"default/{made['metadata']['name']}"
        await hub.patch(TENANT, key, {"status": tenant["status"]}, part="/status")

    (stopped := process(hangar, "system.manager")).suspend()
    async with Client(kubeconfig.load(hangar.hub_kubeconfig)) as hub:
        began = time.monotonic()
        await asyncio.gather(*(write(*objects) for objects in tenants.values()))
        seconds = time.monotonic() - began
    stopped.resume()
    return seconds


def hub_writes(hangar: Hangar) -> Counter[str]:
    """The API server's own count, without its leases."""
    counts: Counter[str] = Counter()
    for line in hangar.hub.lines("/metrics"):
        if line.startswith("apiserver_request_total{"):
            labels = dict(re.findall(r'(\w+)="([^"]*)"', line))
            if labels["verb"] not in ("GET", "LIST", "WATCH") and labels["resource"] != "leases":
                counts[f"{labels['verb']} {labels['resource']}"] += int(float(line.split()[-1]))
    return counts


def reconciles(hangar: Hangar) -> float:
    pattern = r'hangar_reconcile_total{controller="tenantcontrolplane",result="success"} (.*)'
    try:
        return float(next(iter(re.findall(pattern, manager(hangar, "/metrics"))), 0))
    except OSError:
        return 0


def drain(hangar: Hangar) -> None:
    """A tenant gets one more reconcile when the manager sees the Secrets that it wrote."""
    before = None
    while before != (before := reconciles(hangar)):
        time.sleep(2)
    settle()


def memory(hangar: Hangar, count: int, target: int) -> None:
    drain(hangar)
    status = Path(f"/proc/{process(hangar, 'system.manager').pid}/status").read_text()
    now, peak = (int(re.search(rf"Vm{n}:\s*(\d+)", status)[1]) / 1024 for n in ("RSS", "HWM"))
    row(f"Manager's memory, {count}", f"peak {peak:.0f} MiB", now, target, " MiB")


def hundred(rounds: int) -> float:
    ours, bare = [], []
    for number in range(rounds):
        with home() as hangar:
            ours.append(asyncio.run(provision(hangar, FEW)))
            if not number:
                memory(hangar, FEW, 100)
            tenants = written(hangar)
        with home() as hangar:
            bare.append(asyncio.run(write_bare(hangar, tenants)))
    seconds, floor = statistics.median(ours), statistics.median(bare)
    row(f"Provisioning {FEW}", f"{seconds:.1f} s; bare {floor:.1f} s", seconds / floor, 3)
    return seconds


def at_rest(hangar: Hangar) -> None:
    running = {role: process(hangar, role) for role in ("system.manager", "supervisor")}
    before, used = hub_writes(hangar), {role: cpu_seconds(p) for role, p in running.items()}
    time.sleep(REST_SECONDS)
    ours, others = ((cpu_seconds(p) - used[role]) / REST_SECONDS for role, p in running.items())
    writes = hub_writes(hangar) - before
    measured = f"{writes.pop('PATCH datastores', 0)} health reports; others {dict(writes)}"
    row("Writes at rest", measured, writes.total(), 0)
    row("Manager at rest", f"the supervisor {others:.3f}", ours, 0.02, " cores")


def create_among(hangar: Hangar, rounds: int) -> None:
    floors, ours = [], []
    with ExitStack() as stack:
        floor = Floor(stack)
        for number in range(rounds):
            settle()
            floors.append(floor.measure())
            settle()
            began = time.monotonic()
            hangar("create", f"late{number}")
            ours.append(time.monotonic() - began)
    seconds, bare = statistics.median(ours), statistics.median(floors)
    row("`create` among them", f"{seconds:.2f} s; F {bare:.2f} s", seconds / bare, 1.25, " F")


def restart(hangar: Hangar) -> None:
    def replicas() -> set[int]:
        return {p[0] for role, p in hangar.processes().items() if role.startswith("tenant.")}

    def versions() -> set[tuple[str, str]]:
        found = (r["metadata"] for kind in REWRITABLE for r in hangar.hub.items(kind))
        return {(metadata["uid"], metadata["resourceVersion"]) for metadata in found}

    settle()
    count, before, running = len(list(hangar.hub.items(TENANT))), versions(), replicas()
    requests = hub_writes(hangar)
    began = time.monotonic()
    (old := process(hangar, "system.manager")).kill()
    eventually(lambda: not old.is_running())
    eventually(lambda: time.sleep(0.5) or reconciles(hangar) >= count, 1200)
    seconds = time.monotonic() - began
    settle()
    measured = f"of {len(before)}, in {seconds:.0f} s; sent {dict(hub_writes(hangar) - requests)}"
    row("Objects rewritten after a restart", measured, len(versions() - before), 0)
    row("Processes rolled by it", f"of {len(running)}", len(running - replicas()), 0)


def thousand(count: int, hundreds_seconds: float, rounds: int) -> None:
    with home() as hangar:
        seconds = asyncio.run(provision(hangar, count))
        ratio = seconds / hundreds_seconds
        row(f"Provisioning {count}", f"{seconds:.1f} s", ratio, round(1.2 * count / FEW, 1))
        memory(hangar, count, 250 if count <= 1000 else 600)
        at_rest(hangar)
        create_among(hangar, rounds)
        restart(hangar)


def provision_with(managers: int, count: int) -> tuple[float, float]:
    """The seconds, and the CPU seconds of the busiest manager. The hub is a tenant."""
    with home() as hangar, ExitStack() as stack:
        (etcd := ExternalEtcd(hangar, hangar.directory)).start()
        stack.callback(etcd.stop)
        etcd.enable_auth()
        user, flag = nodeless.cluster(hangar, hangar.directory), f"--shards={managers}"
        running = [stack.enter_context(nodeless.managing(user, flag)) for _ in range(managers)]
        eventually(lambda: all(one.shard is not None for one in running))
        user.apply(etcd.manifest("default"), NAMESPACE.new("east"))
        settle()
        used = [(p := psutil.Process(one.process.pid), cpu_seconds(p)) for one in running]
        seconds = asyncio.run(provision(user, count, namespaces=("default", "east")))
        return seconds, max(cpu_seconds(p) - before for p, before in used)


def two_managers(count: int) -> None:
    (one, its_cpu), (two, their_cpu) = (provision_with(n, count) for n in (1, 2))
    measured = f"{two:.1f} s against {one:.1f} s; CPU {their_cpu:.1f} s against {its_cpu:.1f} s"
    row(f"Two managers against one, {count}", measured, two / one, round(1 / 1.5, 2))


def start_together(count: int) -> None:
    with ExitStack() as stack:
        floor = Floor(stack)
        settle()
        bare = floor.measure(count)
    with home() as hangar:
        began = time.monotonic()
        with suppress(TimeoutError):
            asyncio.run(asyncio.wait_for(provision(hangar, count, replicas=1), PATIENCE * bare))
        seconds = time.monotonic() - began
        ready = sum(is_true(tenant, "Ready") for tenant in hangar.hub.items(TENANT))
        settle()
        resting = psutil.cpu_percent(sized(20, 1)) / 100 * psutil.cpu_count()
        log = "".join(path.read_text() for path in hangar.home.glob("logs/*supervisor*/*.log"))
        assert log.count("starting replica") >= ready > 0
    measured = f"{ready} ready in {seconds:.0f} s; bare {bare:.0f} s; then {resting:.2f} cores"
    row(f"{count} running at once", measured, seconds / bare, 1.15)
    exits = f"{log.count('exited with')} exits in all"
    row("Restarts by a probe", exits, log.count("has stopped answering"), 0)


def main() -> None:
    parser = parser_for(__doc__, rounds=3)
    parser.add_argument("--stopped", type=int, default=sized(1000, 10), help="0 leaves them out.")
    parser.add_argument(
        "--running", type=int, nargs="*", default=sized([10, 30], [2]), help="300 MB each."
    )
    parser.add_argument("--sharded", type=int, default=sized(400, 2), help="0 leaves them out.")
    options = parser.parse_args()
    print("| | | Result | Target | |\n|---|---|---|---|---|")
    if options.stopped:
        thousand(options.stopped, hundred(options.rounds), options.rounds)
    if options.sharded:
        two_managers(options.sharded)
    for count in options.running:
        start_together(count)


if __name__ == "__main__":
    main()
