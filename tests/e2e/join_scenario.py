"""Runs inside new namespaces with no route out: a tenant, and a real kubelet that joins it."""

import shlex
import subprocess
import sys
from pathlib import Path

from hangar._kube.objects import ENDPOINT_SLICE, Kind
from hangar._kube.verbs import Request

from harness import eventually, tenant_manifest
from harness.home import temporary_home

ADDRESS = "10.203.0.1"
NODE = Kind("v1", "Node", "nodes", namespaced=False)

# The kubelet insists on these, and they are the host's: it gets to see copies.
SYSCTLS = {
    "vm/overcommit_memory": 1,
    "vm/panic_on_oom": 0,
    "kernel/panic": 10,
    "kernel/panic_on_oops": 1,
    "kernel/keys/root_maxkeys": 1000000,
    "kernel/keys/root_maxbytes": 25000000,
}


def run(*command):
    subprocess.run(command, check=True)


def shield_the_host(scratch):
    run("ip", "link", "set", "lo", "up")
    run("ip", "address", "add", f"{ADDRESS}/32", "dev", "lo")
    run("hostname", "worker")
    for target in ("/etc", "/opt", "/usr/libexec"):
        upper, work = (scratch / f"{Path(target).name}-{part}" for part in ("upper", "work"))
        upper.mkdir(), work.mkdir()
        options = f"lowerdir={target},upperdir={upper},workdir={work}"
        run("mount", "-t", "overlay", "overlay", "-o", options, target)
    for target in ("/var/lib", "/var/log", "/run"):
        (private := scratch / Path(target).name).mkdir()
        run("mount", "--bind", private, target)
    for name, value in SYSCTLS.items():
        (copy := scratch / Path(name).name).write_text(f"{value}\n")
        run("mount", "--bind", copy, f"/proc/sys/{name}")
    for _, point, kind, *_ in map(str.split, Path("/proc/mounts").read_text().splitlines()):
        if kind.startswith("cgroup"):
            run("mount", "-o", "remount,bind,ro", point)
    for name, text in {
        "hosts": f"{ADDRESS} worker\n127.0.0.1 localhost\n",
        "resolv.conf": "",
    }.items():
        Path("/etc", name).unlink(missing_ok=True)
        Path("/etc", name).write_text(text)


def main(scratch):
    shield_the_host(scratch)
    log = (scratch / "node.log").open("w")
    subprocess.Popen(["containerd"], stdout=log, stderr=log)
    with temporary_home(scratch) as hangar:
        manifest = tenant_manifest("demo", 1, networkProfile={"address": ADDRESS})
        manifest["spec"]["kubernetes"]["kubelet"]["cgroupfs"] = "cgroupfs"
        hangar.apply(manifest)
        _, *arguments = shlex.split(hangar("join-command", "demo").stdout)
        kubelet = hangar.tool("kubelet")
        # Preflight would load kernel modules on the host.
        join = subprocess.Popen(
            [hangar.tool("kubeadm"), *arguments, "--skip-phases=preflight"],
            env={"PATH": str(Path(kubelet).parent)},
        )
        eventually(lambda: Path("/var/lib/kubelet/kubeadm-flags.env").exists() or join.poll())
        flags = [
            "--config=/var/lib/kubelet/config.yaml",
            "--bootstrap-kubeconfig=/etc/kubernetes/bootstrap-kubelet.conf",
            "--kubeconfig=/etc/kubernetes/kubelet.conf",
            f"--node-ip={ADDRESS}",
            "--protect-kernel-defaults",
            "--cgroups-per-qos=false",
            "--enforce-node-allocatable=",
            "--fail-swap-on=false",
        ]
        subprocess.Popen([kubelet, *flags], stdout=log, stderr=log)
        assert join.wait(120) == 0

        client = hangar.client("demo")
        eventually(lambda: client.get(NODE, "worker").get("spec", {}).get("podCIDR"))
        settings = client.send(Request("GET", NODE.path("worker") + "/proxy/configz"))
        assert settings["kubeletconfig"]["clusterDNS"] == ["10.96.0.10"]
        endpoint = client.get(ENDPOINT_SLICE, "default/kubernetes")
        assert endpoint["endpoints"][0]["addresses"] == [ADDRESS]
        assert endpoint["ports"][0]["port"] == 6443


if __name__ == "__main__":
    main(Path(sys.argv[1]))
