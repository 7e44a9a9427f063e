"""Times Hangar on a cluster, against the floor. As root, with tests/ on the PYTHONPATH."""

import statistics
import tempfile
import time
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path

from floor import Floor
from timing import parser_for, report, settle

from hangar._api.tenant import Tenant

from harness import eventually, names, sandbox, tenant_manifest
from harness.fleet import Route
from harness.home import temporary_home
from harness.hosting import Host
from harness.names import TENANT

WAKE = "a sleeping tenant's first answer"
TARGETS = {"apply to Ready, one replica": 3, "apply to Ready, two replicas": 3}
TAKEOVER_TARGET_SECONDS = 20


def time_creation(host: Host, replicas: int) -> float:
    began, hub = time.monotonic(), host.hangar.hub
    hub.apply(TENANT, tenant_manifest("timed", replicas))
    eventually(lambda: any(t and t.is_ready for t in hub.follow(Tenant, "default/timed")))
    took = time.monotonic() - began
    host.hangar.drop("timed")
    return took


def time_wake(host: Host) -> float:
    host.hangar.until("sleeper", "Asleep")
    eventually(lambda: not host.pods("sleeper"))
    route = Route(host.hangar, "sleeper")
    settle()
    began = time.monotonic()
    assert route.ask("/api/v1/namespaces/default", route.access)[0] == 200
    took = time.monotonic() - began
    eventually(lambda: names.is_asleep(host.hangar.tenant("sleeper")) and not host.pods("sleeper"))
    return took


def time_takeover(host: Host) -> float:
    """From the kill until a new tenant has been provisioned."""
    leader = host.leading_process()
    began = time.monotonic()
    leader.kill()
    host.hangar.put(tenant_manifest("noticed"))
    took = time.monotonic() - began
    host.hangar.drop("noticed")
    host.cluster.kubectl("rollout", "restart", "deployment", "-n", "hangar-system")  # No back-off.
    host.cluster.kubectl("rollout", "status", "deployment", "-n", "hangar-system")
    host.await_managers()
    return took


def main() -> None:
    rounds = parser_for(__doc__).parse_args().rounds
    samples, takeovers = defaultdict(list), []
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        sandbox.prepare(directory)
        host = Host(stack.enter_context(temporary_home(directory)))
        host.install(**{"gateway.enabled": "true"})
        sleeper = tenant_manifest("sleeper", 1, annotations={names.SLEEP_ANNOTATION: "4s"})
        host.hangar.apply(host.etcd.manifest("default"), sleeper)
        floor = Floor(stack)
        floor.measure()  # Warms the page cache.
        for _ in range(rounds):
            samples[WAKE].append(time_wake(host))
            settle()
            samples["F"].append(floor.measure())
            for replicas, name in enumerate(TARGETS, 1):
                settle()
                samples[name].append(time_creation(host, replicas))
            takeovers.append(time_takeover(host))
    report(samples, TARGETS | {WAKE: 0})
    verdict = "met" if max(takeovers) <= TAKEOVER_TARGET_SECONDS else "missed"
    print(
        f"| a standby takes over | {statistics.median(takeovers):.2f} ({min(takeovers):.2f} to "
        f"{max(takeovers):.2f}) | | {TAKEOVER_TARGET_SECONDS} s | {verdict} |"
    )


if __name__ == "__main__":
    main()
