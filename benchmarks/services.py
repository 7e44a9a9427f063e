"""Times a LoadBalancer, a NetworkPolicy and the first `kubectl top` on one node, as root."""

import tempfile
import time
from collections import defaultdict
from pathlib import Path
from statistics import median

from timing import parser_for, settle

from hangar._kube.objects import NETWORK_POLICY, POD, SERVICE

from harness import sandbox
from harness.cluster import Cluster, fetch, pod, policy, service, serving
from harness.home import temporary_home
from harness.objects import is_true

BALANCED, DENIED = "a LoadBalancer answers, after its pod is Ready", "a new policy denies"


def seconds_until(check) -> float:
    began = time.monotonic()
    while not check():
        if time.monotonic() > began + 60:
            raise SystemExit(f"{check} is still false")
        time.sleep(0.01)
    return time.monotonic() - began


def one_round(cluster: Cluster, samples: dict[str, list[float]]) -> None:
    client = cluster.client
    cluster.apply(pod("web", serving("page")), service("web", {"port": 80}, type="LoadBalancer"))
    seconds_until(lambda: is_true(client.get(POD, "default/web"), "Ready"))
    samples[BALANCED].append(
        seconds_until(lambda: fetch(80, cluster.load_balancer("default/web")))
    )
    address = cluster.load_balancer("default/web")
    client.create(NETWORK_POLICY, policy("deny"))
    # The attempt that is dropped takes seconds to give up, which is not the policy's time.
    began = last_answer = time.monotonic()
    while fetch(80, address):
        last_answer = time.monotonic()
        time.sleep(0.005)
    samples[DENIED].append(last_answer - began)
    for kind, name in ((NETWORK_POLICY, "deny"), (SERVICE, "web"), (POD, "web")):
        client.delete(kind, f"default/{name}")
    seconds_until(lambda: not client.get(POD, "default/web"))


def main() -> None:
    options = parser_for(__doc__).parse_args()
    samples: dict[str, list[float]] = defaultdict(list)
    with tempfile.TemporaryDirectory() as scratch:
        sandbox.prepare(directory := Path(scratch), "metrics-server")
        with temporary_home(directory) as hangar:
            cluster = Cluster.create(hangar, "one", "--nodes=1")
            for _ in range(options.rounds):
                settle()
                one_round(cluster, samples)
            first_top = seconds_until(lambda: cluster.kubectl("top", "nodes"))
    for name, seconds in (samples | {"the first `kubectl top`": [first_top]}).items():
        print(f"| {name} | {median(seconds):.2f} ({min(seconds):.2f} to {max(seconds):.2f}) |")


if __name__ == "__main__":
    main()
