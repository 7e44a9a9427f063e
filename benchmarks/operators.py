"""Times simulated nodes against kwokctl, and clean clusters against envtest."""

import asyncio
import json
import os
import re
import statistics
import subprocess
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path

from floor import Floor
from history import WRITES, write_many
from timing import parser_for, report, settle, sized

from hangar import Cluster
from hangar._binaries.catalog import KUBERNETES
from hangar._kube.objects import NODE

from harness import eventually
from harness.golang import go
from harness.home import Hangar, temporary_home

HERE = Path(__file__).parent
FEW, MANY, PODS, TESTS = sized((100, 1000, 5000, 50), (5, 10, 20, 0))
HAS_PEERS = sized(True, False)
"""Building them takes minutes."""
EMPTY = "An empty cluster"
NODES = f"{FEW} simulated nodes Ready"
FULL = f"{MANY} nodes with {PODS} running pods"
Start = Callable[[int], Iterator[Cluster]]


def hangars(hangar: Hangar) -> Start:
    def start(nodes: int) -> Iterator[Cluster]:
        hangar("create", "t", *[f"--simulated-nodes={nodes}"] * bool(nodes))
        yield Cluster(hangar.kubeconfig)
        hangar("delete", "t", "--purge")

    return start


def kwokctls(hangar: Hangar) -> Start:
    program, config = hangar.directory / "kwokctl", hangar.directory / "kwokctl.conf"
    go(HERE / "kwokctl", "build", "-o", program, "sigs.k8s.io/kwok/cmd/kwokctl")
    tools = {
        name: name
        for name in ("etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler")
    }
    # With every binary given, it downloads nothing.
    binaries = [
        f"--{flag}-binary={hangar.tool(tool)}"
        for flag, tool in (tools | {"kwok-controller": "kwok"}).items()
    ]
    env = hangar.env | {
        "KWOK_WORKDIR": str(hangar.directory / "kwok"),
        "KWOK_KUBE_VERSION": f"v{KUBERNETES.default_version}",
        "KWOK_KUBECTL_BINARY": hangar.tool("kubectl"),
        "KUBECONFIG": str(config),
        "PATH": f"{Path(hangar.tool('kubectl')).parent}:{os.defpath}",
    }

    settings = {"apiVersion": "config.kwok.x-k8s.io/v1alpha1", "kind": "KwokctlConfiguration"}
    settings |= {"options": {"bindAddress": "127.0.0.1"}}
    (on_loopback := hangar.directory / "kwokctl.json").write_text(json.dumps(settings))

    def kwokctl(*arguments: str) -> None:
        subprocess.run([program, *arguments], env=env, check=True, capture_output=True)

    def start(nodes: int) -> Iterator[Cluster]:
        try:
            kwokctl(
                "create",
                "cluster",
                "--runtime=binary",
                f"--config={on_loopback}",
                "--disable-qps-limits",
                f"--kubeconfig={config}",
                *binaries,
            )
            if nodes:
                kwokctl("scale", "node", f"--replicas={nodes}")
            yield Cluster(config)
        finally:
            kwokctl("delete", "cluster", f"--kubeconfig={config}")

    return start


def is_usable(cluster: Cluster, nodes: int) -> bool:
    """Both have the same finish line: Ready nodes, and the ServiceAccount that a pod needs."""
    listed = cluster._client.list(NODE, resourceVersion="0")["items"]
    ready = [
        c for node in listed for c in node["status"].get("conditions", []) if c["type"] == "Ready"
    ]
    return sum(c["status"] == "True" for c in ready) == nodes and bool(
        cluster.find("serviceaccounts")
    )


def time_cluster(start: Start, nodes: int, pods: int) -> float:
    settle()
    began = time.monotonic()
    with contextmanager(start)(nodes) as cluster:
        eventually(lambda: is_usable(cluster, nodes), 600)
        if pods:
            cluster.kubectl("create", "deployment", "web", "--image=none", f"--replicas={pods}")
            cluster.wait(
                "deployment/web", f"jsonpath={{.status.readyReplicas}}={pods}", timeout=600
            )
        print(
            f"{nodes} nodes, {pods} pods: {(seconds := time.monotonic() - began):.2f} s",
            flush=True,
        )
        return seconds


@cache
def go_suite(hangar: Hangar) -> tuple[Path, dict[str, str]]:
    go(HERE / "envtest", "test", "-c", "-vet=off", "-o", program := hangar.directory / "suite")
    return program, hangar.env | {
        "KUBEBUILDER_ASSETS": hangar("tools", "envtest").stdout.strip(),
        "PATH": f"{hangar.program.parent}:{os.defpath}",
    }


def time_envtest(hangar: Hangar) -> float:
    """Its start alone. It runs no controller-manager and no scheduler."""
    program, env = go_suite(hangar)
    settle()
    output = subprocess.check_output([program, "-test.run=Envtest", "-tests=1"], env=env)
    return float(re.findall(rb"started in (\S+)", output)[0])


def time_suites(hangar: Hangar) -> dict[str, list[float]]:
    program, env = go_suite(hangar)

    def seconds(name: str) -> float:
        settle()
        began, command = time.monotonic(), [program, f"-test.run={name}", f"-tests={TESTS}"]
        subprocess.run(command, env=env, check=True, capture_output=True)
        return time.monotonic() - began

    return {"Hangar": [seconds("Hangar") for _ in range(3)], "envtest": [seconds("Envtest")]}


def cost_of_recording(hangar: Hangar, rounds: int) -> str:
    """Each turn has the one tenant that runs, so that both get the same machine."""

    def seconds(option: str) -> float:
        hangar("scale", "busy", option)
        asyncio.run(write_many(hangar, "busy"))  # Warms the new API server.
        began = time.monotonic()
        asyncio.run(write_many(hangar, "busy"))
        return time.monotonic() - began

    hangar("create", "busy")
    ratios = [
        seconds("--record-requests") / seconds("--no-record-requests") for _ in range(rounds)
    ]
    hangar("delete", "busy", "--purge")
    ratio, spread = statistics.median(ratios), f"{min(ratios):.2f} to {max(ratios):.2f}"
    verdict = "met" if ratio <= 1.05 else "missed"
    return f"| {WRITES} writes, recorded to not | | {ratio:.2f} ({spread}) | 1.05 | {verdict} |"


def comparison(title: str, ours: list[float], theirs: list[float], times: float) -> str:
    ratio = statistics.median(theirs) / statistics.median(ours)
    seconds = " against ".join(f"{statistics.median(one):.2f}" for one in (ours, theirs))
    verdict = "met" if ratio >= times else "missed"
    return f"| {title} | {seconds} | {ratio:.2f} times as fast | {times} | {verdict} |"


def main() -> None:
    rounds = parser_for(__doc__, rounds=5).parse_args().rounds
    samples: dict[str, list[float]] = defaultdict(list)
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        hangar = stack.enter_context(temporary_home(directory, HANGAR_SPARE=""))
        floor = Floor(stack)
        hangar("tools", "fetch", "kwok")
        hangar("up")
        starts = {"": hangars(hangar)} | ({"kwokctl": kwokctls(hangar)} if HAS_PEERS else {})
        floor.measure()  # Warms the page cache.
        for _ in range(rounds):
            settle()
            samples["F"].append(floor.measure())
            for peer, start in starts.items():
                for name, nodes in ((EMPTY, 0), (NODES, FEW)):
                    hangar.frozen_spare()
                    samples[name + peer].append(time_cluster(start, nodes, 0))
            if HAS_PEERS:
                samples[EMPTY + "envtest"].append(time_envtest(hangar))
        for peer, start in starts.items():
            samples[FULL + peer].append(time_cluster(start, MANY, PODS))
        rows = [cost_of_recording(hangar, rounds)]
        if HAS_PEERS:
            for name in (EMPTY, NODES, FULL):
                rows.append(
                    comparison(
                        f"{name}, against kwokctl", samples[name], samples[name + "kwokctl"], 1
                    )
                )
            title = f"{EMPTY}, against envtest"
            rows.append(comparison(title, samples[EMPTY], samples[EMPTY + "envtest"], 1))
            hangar("down")
            title = f"{TESTS} clean tests, against envtest"
            rows.append(comparison(title, *time_suites(hangar).values(), 20))
    report(samples, {EMPTY: 0.5, NODES: 1.5, FULL: 0})
    print(*rows, sep="\n")


if __name__ == "__main__":
    main()
