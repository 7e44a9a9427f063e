"""Times the gateway beside a direct connection and HAProxy, and a wake against the floor."""

import http.client
import shutil
import statistics
import tempfile
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path
from urllib.parse import urlsplit

import psutil
from floor import Floor
from timing import parser_for, report, settle, sized

from hangar._kube.objects import CONFIG_MAP
from hangar._support import daemon, ports

from harness import eventually, sandbox
from harness.fleet import Route
from harness.home import Hangar, temporary_home

GETS, WATCHES, LISTED, LISTED_BYTES = sized((500, 2000, 400, 100_000), (5, 5, 5, 100))
HAPROXY = """
global
    maxconn 4096
defaults
    mode tcp
    timeout connect 5s
    timeout client 10m
    timeout server 10m
listen tenant
    bind 127.0.0.1:{port}
    tcp-request inspect-delay 5s
    tcp-request content accept if {{ req.ssl_hello_type 1 }}
    server tenant 127.0.0.1:{backend}
"""
PROTOBUF = {"Accept": "application/vnd.kubernetes.protobuf"}


def pid_of(hangar: Hangar, role: str) -> int:
    return next(pids[0] for name, pids in hangar.processes().items() if name.startswith(role))


def only_api_server(hangar: Hangar) -> int | None:
    found = [
        pids[0]
        for role, pids in hangar.processes().items()
        if role.startswith("tenant.") and role.endswith("/kube-apiserver")
    ]
    return found[0] if len(found) == 1 else None


def at_port(hangar: Hangar, port: int) -> Route:
    route = Route(hangar, "t", "sni")
    route.access = route.access._replace(server=f"https://127.0.0.1:{port}")
    return route


def get(
    route: Route, connection: http.client.HTTPConnection, path: str
) -> http.client.HTTPResponse:
    connection.request("GET", urlsplit(route.access.server).path + path, headers=PROTOBUF)
    response = connection.getresponse()
    assert response.status == 200
    return response


def latency(route: Route) -> float:
    times = []
    with closing(route.connect(route.access)) as connection:
        for _ in range(GETS):
            began = time.perf_counter()
            get(route, connection, "/api/v1/namespaces/default").read()
            times.append(time.perf_counter() - began)
    return statistics.median(times)


def throughput(route: Route) -> float:
    with closing(route.connect(route.access)) as connection:
        began, size = time.perf_counter(), 0
        for _ in range(3):
            response = get(route, connection, "/api/v1/configmaps?resourceVersion=0")
            while chunk := response.read(2**20):
                size += len(chunk)
        return size / (time.perf_counter() - began)


def memory_with_watches(route: Route, pid: int) -> float:
    with ExitStack() as stack:
        context = route.context(route.access)
        route.context = lambda _: context  # Making one takes longer than a handshake.
        for _ in range(WATCHES):
            connection = stack.enter_context(closing(route.connect()))
            stack.enter_context(
                get(route, connection, "/api/v1/namespaces?watch=true&resourceVersion=0")
            )
        return psutil.Process(pid).memory_info().rss / 2**20


def compare_routes(hangar: Hangar, rounds: int, stack: ExitStack) -> None:
    hangar("create", "t", "--freeze-after=never")  # Two of the routes pass the gateway by.
    by_path = Route(hangar, "t", "path")  # First, as asking for it replaces the API server.
    client, text = hangar.client("t"), {"text": "x" * LISTED_BYTES}
    with ThreadPoolExecutor(4) as threads:
        made = (CONFIG_MAP.new(f"default/c{number}", data=text) for number in range(LISTED))
        list(threads.map(lambda one: client.create(CONFIG_MAP, one), made))
    words = psutil.Process(eventually(lambda: only_api_server(hangar))).cmdline()
    backend = next(int(w.partition("=")[2]) for w in words if w.startswith("--secure-port="))
    (config := hangar.directory / "haproxy.cfg").write_text(
        HAPROXY.format(port=(port := ports.allocate(())), backend=backend)
    )
    if not (program := shutil.which("haproxy", path="/usr/sbin:/usr/bin")):
        raise SystemExit("This needs Debian's haproxy. Install it.")
    proxy = stack.enter_context(
        sandbox.daemon(program, "-f", config, log=config.with_suffix(".log"))
    )
    eventually(lambda: sandbox.accepts("127.0.0.1", port))
    gateway = pid_of(hangar, "system.gateway")
    routes = {
        "direct": (at_port(hangar, backend), None),
        "HAProxy": (at_port(hangar, port), proxy.pid),
        "by SNI": (Route(hangar, "t", "sni"), gateway),
        "by path": (by_path, gateway),
    }
    memory = {
        "by SNI": memory_with_watches(*routes["by SNI"])
    }  # Before the code for paths is loaded.
    samples = defaultdict(list)
    for _ in range(rounds):
        for name, (route, _) in routes.items():
            settle()
            samples[name].append((latency(route), throughput(route)))
    memory |= {name: memory_with_watches(*routes[name]) for name in ("HAProxy", "by path")}
    medians = {
        name: list(map(statistics.median, zip(*s, strict=True))) for name, s in samples.items()
    }
    print(f"\n| | GET | large list | memory with {WATCHES} watches |\n|---|---|---|---|")
    for name, (seconds, speed) in medians.items():
        ratios = seconds / medians["direct"][0], speed / medians["direct"][1]
        held = f"{memory[name]:.0f} MiB" if name in memory else ""
        quick = f"{seconds * 1000:.2f} ms, {ratios[0]:.2f}"
        print(f"| {name} | {quick} | {speed / 1e6:.0f} MB/s, {ratios[1]:.2f} | {held} |")
    print("| target by SNI | 1.3 | 0.7 | 100 MiB |")
    hangar("delete", "t")


def time_wakes(hangar: Hangar, rounds: int, floor: Floor) -> None:
    hangar("create", "s", "--sleep-after=1s")
    route, samples = Route(hangar, "s", "sni"), defaultdict(list)
    floor.measure()  # Warms the page cache.
    for _ in range(rounds):
        hangar.until("s", "Asleep")
        settle()
        samples["F"].append(floor.measure())
        settle()
        began = time.monotonic()
        assert route.ask("/api/v1/namespaces/default", route.access)[0] == 200
        samples["wake to the first answer"].append(time.monotonic() - began)
        hangar.until("s", "Ready")
    report(samples, {"wake to the first answer": 1.1})


def main() -> None:
    rounds = parser_for(__doc__).parse_args().rounds
    daemon.prepare()
    with ExitStack() as stack:
        hangar = stack.enter_context(
            temporary_home(Path(stack.enter_context(tempfile.TemporaryDirectory())))
        )
        compare_routes(hangar, rounds, stack)
        time_wakes(hangar, rounds, Floor(stack))


if __name__ == "__main__":
    main()
