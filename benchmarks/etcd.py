"""Times an EtcdCluster against the same steps with etcdctl. With tests/ on the PYTHONPATH."""

import json
import os
import re
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from timing import parser_for, settle

from hangar._binaries.catalog import CURRENT_ETCD
from hangar._pki.certificates import Authority, Identity
from hangar._support import ports
from hangar._support.flags import render

from harness.etcd_cluster import FORMER_ETCD, MUTUAL, ManagedEtcd, fetch_etcd
from harness.etcd_writer import EtcdWriter
from harness.home import Hangar, temporary_home
from harness.sandbox import daemon

CREATE_TARGET = 2
STALL_TARGET_SECONDS = 1
STEP_SECONDS = 60


class Script:
    """What somebody would write by hand: each step is tried until it succeeds."""

    def __init__(self, hangar: Hangar, stack: ExitStack) -> None:
        self._stack = stack
        self._directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        self._etcd, self._etcdctl = (
            hangar.tool(tool, f"--version={CURRENT_ETCD}") for tool in ("etcd", "etcdctl")
        )
        ca = Authority.create("script")
        pair = ca.issue(Identity("root", hosts=frozenset(["127.0.0.1"]), also_client=True))
        files = {"ca": ca.pair.certificate, "cert": pair.certificate, "key": pair.key}
        self._files = {name: str(self._directory / name) for name in files}
        for name, content in files.items():
            (self._directory / name).write_bytes(content)
        taken: list[int] = []
        for _ in range(6):
            taken.append(ports.allocate(taken))
        urls = [f"https://127.0.0.1:{port}" for port in taken]
        self._clients, self._peers = urls[:3], urls[3:]

    def _insist(
        self, endpoint: str, *words: str, is_done: Callable[[], object] = lambda: False
    ) -> str:
        """A change that timed out may have been made, and is then refused for good."""
        tls = render({"cacert": self._files["ca"]} | {n: self._files[n] for n in ("cert", "key")})
        command = [self._etcdctl, f"--endpoints={endpoint}", *tls, "--command-timeout=300ms"]
        deadline = time.monotonic() + STEP_SECONDS
        while True:
            done = subprocess.run([*command, *words], capture_output=True, text=True)
            if not done.returncode or is_done():
                return done.stdout
            if time.monotonic() > deadline:
                raise SystemExit(f"etcdctl {' '.join(words)} keeps failing: {done.stderr}")
            time.sleep(0.05)

    def _member(self, number: int) -> dict:
        listed = json.loads(self._insist(self._clients[0], "member", "list", "--write-out=json"))
        return next((m for m in listed["members"] if self._peers[number] in m["peerURLs"]), {})

    def _join(self, number: int) -> None:
        seed = self._clients[0]
        adding = ["add", str(number), "--learner", f"--peer-urls={self._peers[number]}"]
        said = self._insist(seed, "member", *adding, is_done=lambda: self._member(number))
        (member_id,) = re.findall(r"Member +(\w+) added", said) or [
            f"{self._member(number)['ID']:x}"
        ]
        self._start(number)
        promoting = ["member", "promote", member_id]
        self._insist(seed, *promoting, is_done=lambda: "isLearner" not in self._member(number))

    def _start(self, number: int) -> None:
        flags = {
            "name": str(number),
            "data-dir": str(self._directory / str(number)),
            **dict.fromkeys(
                ("listen-client-urls", "advertise-client-urls"), self._clients[number]
            ),
            **dict.fromkeys(
                ("listen-peer-urls", "initial-advertise-peer-urls"), self._peers[number]
            ),
            "initial-cluster": ",".join(f"{n}={self._peers[n]}" for n in range(number + 1)),
            "initial-cluster-state": "existing" if number else "new",
        }
        for side in ("", "peer-"):
            flags |= {f"{side}{name}-file": self._files[name] for name in ("cert", "key")}
            flags |= {
                f"{side}trusted-ca-file": self._files["ca"],
                f"{side}client-cert-auth": "true",
            }
        log = self._directory / f"{number}.log"
        self._stack.enter_context(daemon(self._etcd, *render(flags), log=log))

    def measure(self) -> float:
        began = time.monotonic()
        self._start(0)
        for number in (1, 2):
            self._join(number)
        self._insist(",".join(self._clients), "endpoint", "health")
        return time.monotonic() - began


def time_creation(hangar: Hangar) -> float:
    began = time.monotonic()
    hangar("etcd", "create", "timed")
    took = time.monotonic() - began
    hangar("etcd", "delete", "timed")
    return took


def longest_stall(hangar: Hangar) -> float:
    etcd = ManagedEtcd(hangar, "rolled").create(version=FORMER_ETCD, tls=MUTUAL)
    settle()
    with EtcdWriter(etcd) as writer:
        etcd.change(version=CURRENT_ETCD)
    if lost := writer.lost():
        raise SystemExit(f"Acknowledged writes are missing: {lost}")
    etcd.delete()
    return writer.longest_stall


def row(name: str, times: list[float], *rest: str) -> None:
    figure = f"{statistics.median(times):.2f} ({min(times):.2f} to {max(times):.2f})"
    print("|", " | ".join([name, figure, *rest]), "|")


def main() -> None:
    rounds = parser_for(__doc__).parse_args().rounds
    scripted, managed, stalls = [], [], []
    with tempfile.TemporaryDirectory() as scratch, temporary_home(Path(scratch)) as hangar:
        fetch_etcd(hangar)
        hangar("up")
        for _ in range(rounds):
            settle()
            with ExitStack() as stack:
                scripted.append(Script(hangar, stack).measure())
            settle()
            managed.append(time_creation(hangar))
            stalls.append(longest_stall(hangar))
    ratio = statistics.median(managed) / statistics.median(scripted)
    print(f"\n{os.cpu_count()} cores, medians of {rounds}\n")
    print("| | seconds (range) | ratio | target | |\n|---|---|---|---|---|")
    row("three members, by script", scripted, "1.00", "", "")
    verdict = "met" if ratio <= CREATE_TARGET else "missed"
    row("three members, by Hangar", managed, f"{ratio:.2f}", str(CREATE_TARGET), verdict)
    verdict = "met" if max(stalls) < STALL_TARGET_SECONDS else "missed"
    row("longest write stall in an upgrade", stalls, "", f"{STALL_TARGET_SECONDS} s", verdict)


if __name__ == "__main__":
    main()
