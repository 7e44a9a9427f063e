"""What nodes need on this machine."""

import os
import shutil
from pathlib import Path

from hangar._support.errors import Stalled

PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
"""In the helper, and in nodes, which see this machine's /usr."""

_PACKAGES = {
    "containerd": ("containerd", "ctr"),
    "runc": ("runc",),
    "iproute2": ("ip",),
    "iptables": ("xtables-nft-multi",),
    "nftables": ("nft",),
    "util-linux": ("nsenter",),
}


def program(name: str) -> Path | None:
    found = shutil.which(name, path=PATH)
    return Path(found) if found else None


def cni_plugins() -> Path | None:
    places = map(Path, ("/usr/lib/cni", "/usr/libexec/cni", "/opt/cni/bin"))
    return next((place for place in places if (place / "ptp").exists()), None)


def has_ipvs() -> bool:
    """The kernel loads the module when kube-proxy asks."""
    modules = Path("/lib/modules", os.uname().release, "kernel/net/netfilter/ipvs")
    return Path("/proc/net/ip_vs").exists() or any(modules.glob("ip_vs.ko*"))


def check(*, ipvs: bool = False) -> None:
    if ipvs and not has_ipvs():
        message = "This machine's kernel has no IPVS. Set spec.network.kubeProxyMode to iptables."
        raise Stalled("NoIPVS", message)
    missing = [name for name, programs in _PACKAGES.items() if not all(map(program, programs))]
    missing += [] if cni_plugins() else ["containernetworking-plugins"]
    missing += ["ipset"] * (ipvs and not program("ipset"))
    if missing:
        raise Stalled(
            "PackagesMissing",
            "Nodes need packages that this machine lacks. On Debian or Ubuntu, run: "
            f"sudo apt-get install {' '.join(missing)}",
            retry_after=2,
        )
