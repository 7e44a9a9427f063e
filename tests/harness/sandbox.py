"""A network with no route out for the tests of nodes, and a host on the far side of it."""

import os
import shutil
import socket
import subprocess
from contextlib import ExitStack, contextmanager
from pathlib import Path

from hangar._helper import linux, needs
from hangar._support.errors import Stalled

from harness import KUBERNETES, eventually, require
from harness.home import Hangar

UPLINK = "10.250.0.1"
OUTSIDE = "10.250.0.2"
OUTSIDE_NAME = "outside.test"
LOCAL_RESOLVER = "127.0.0.53"
BY_SNI = "e2e.default.svc"
"""It resolves to the gateway's address."""

VERSIONS = ("1.33.4", "1.34.3")

_PROGRAMS = "busybox curl dnsmasq docker-registry podman skopeo socat sudo tinyproxy"
_CHANGING = ("kernel/random", "kernel/ns_last_pid", "kernel/pty/nr", "fs/", "nf_conntrack_count")


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def fetch(directory, *more_tools):
    """Each of `more_tools` is a name, or a name and a version."""
    fetcher = Hangar(directory)
    fetcher("tools", "fetch", "coredns", "etcd", "helm", "konnectivity-server")
    for version in {*VERSIONS, KUBERNETES}:
        fetcher("tools", "fetch", "--version", version, "kube-apiserver", "kubelet", "kubectl")
    for tool, _, version in (text.partition(" ") for text in more_tools):
        fetcher("tools", "fetch", tool, f"--version={version}")


def tools_of(session):
    """Those that the chosen tests name in their marks. Most take minutes to build."""
    marks = [mark for item in session.items for mark in item.iter_markers("tools")]
    return dict.fromkeys(tool for mark in marks for tool in mark.args)


def prepare(directory, *more_tools):
    """Fetches every tool, and then leaves the network."""
    require(os.geteuid() == 0, "root")
    for program in _PROGRAMS.split():
        require(shutil.which(program), program)
    try:
        needs.check()
    except Stalled as lack:
        require(False, lack)
    fetch(directory, *more_tools)
    _enter(directory)


def _enter(directory):
    """For the rest of this process. Its resolver is on loopback, as with systemd-resolved."""
    linux.unshare(linux.NEW_NETWORK | linux.NEW_MOUNTS)
    run("mount", "--make-rprivate", "/")
    run("mount", "--make-rshared", "/")
    run("ip", "link", "set", "lo", "up")
    # A new namespace inherits this from the machine.
    Path("/proc/sys/net/ipv4/ip_forward").write_text("0")
    (resolver := directory / "resolv.conf").write_text(f"nameserver {LOCAL_RESOLVER}\n")
    run("mount", "--bind", resolver, "/etc/resolv.conf")
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        del os.environ[name]


def accepts(host, port):
    with socket.socket() as probe:
        probe.settimeout(1)
        return probe.connect_ex((host, port)) == 0


@contextmanager
def daemon(*command, log):
    with log.open("w") as output:
        process = subprocess.Popen(list(map(str, command)), stdout=output, stderr=output)
    try:
        yield process
    finally:
        process.kill()
        process.wait()


def _registry(directory, address):
    config = directory / f"registry-{address}.yaml"
    storage = f"{{filesystem: {{rootdirectory: {directory}/{address}}}}}"
    config.write_text(f"{{version: 0.1, storage: {storage}, http: {{addr: '{address}'}}}}")
    return "docker-registry", "serve", config


@contextmanager
def services(directory):
    """Outside: a registry, and a server that tells callers their address. On our loopback: a
    resolver, a registry and a proxy. The outside host has no route to any node."""
    with ExitStack() as stack:

        def start(name, *command):
            return stack.enter_context(daemon(*command, log=directory / f"{name}.log"))

        host = start("outside", "unshare", "--net", "sleep", "infinity")
        ours = Path("/proc/self/ns/net").readlink()
        eventually(lambda: Path(f"/proc/{host.pid}/ns/net").readlink() != ours)
        there = ("nsenter", f"--target={host.pid}", "--net")
        run("ip", "link", "add", "uplink", "up", "type", "veth", "peer", "eth0", "netns", host.pid)
        run("ip", "address", "add", f"{UPLINK}/24", "dev", "uplink")
        run(*there, "ip", "address", "add", f"{OUTSIDE}/24", "dev", "eth0")
        run(*there, "ip", "link", "set", "eth0", "up")

        start("mirror", *there, "socat", "TCP-LISTEN:7,fork", "SYSTEM:echo $SOCAT_PEERADDR")
        start("far-registry", *there, *_registry(directory, f"{OUTSIDE}:5000"))
        start("near-registry", *_registry(directory, "127.0.0.1:5001"))
        answers = [f"--address=/{OUTSIDE_NAME}/{OUTSIDE}", "--local=/#/", "--no-resolv"]
        answers.append(f"--address=/docker.io/{UPLINK}")  # See registry.py.
        answers.append(f"--address=/{BY_SNI}/127.0.0.1")
        listening = [f"--listen-address={LOCAL_RESOLVER}", "--bind-interfaces", "--pid-file="]
        start("resolver", "dnsmasq", "--no-daemon", "--conf-file=/dev/null", *answers, *listening)
        (proxy := directory / "proxy.conf").write_text(
            "Listen 127.0.0.1\nPort 3128\nBasicAuth someone hunter2\nLogLevel Connect\n"
        )
        start("proxy", "tinyproxy", "-d", "-c", proxy)
        for address in (OUTSIDE, 7), (OUTSIDE, 5000), ("127.0.0.1", 5001), ("127.0.0.1", 3128):
            eventually(lambda address=address: accepts(*address))
        yield there


def host_state():
    """Everything that nodes must leave as it was."""
    settings = {}
    for path in Path("/proc/sys").rglob("*"):
        if (
            path.is_file()
            and path.stat().st_mode & 0o444
            and not any(c in str(path) for c in _CHANGING)
        ):
            settings[str(path)] = _read(path)
    return {
        "links": run("ip", "-brief", "link"),
        "routes": run("ip", "-4", "route", "show", "table", "all") + run("ip", "rule"),
        "mounts": Path("/proc/self/mountinfo").read_text(),
        "rules": run("nft", "--stateless", "list", "ruleset"),
        "cgroups": [
            top for top, _, _ in os.walk("/sys/fs/cgroup") if "hangar" in top or "kube" in top
        ],
        "files": [*Path("/run").glob("hangar/**/*"), *Path("/var/lib").glob("hangar/*/*/*")],
        "processes": run("ps", "-eo", "comm=").split().count("containerd"),
    } | settings


def _read(path):
    try:
        return path.read_text()
    except OSError as error:
        return error.strerror
