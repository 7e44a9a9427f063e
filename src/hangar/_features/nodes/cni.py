"""The files of the default CNI."""

import ipaddress
import json
from collections.abc import Sequence
from pathlib import Path

from hangar._local_cluster import family_of

_IPAM = Path(__file__).with_name("ipam.sh").read_text()


def files(pod_ranges: Sequence[str]) -> dict[str, str]:
    """Point-to-point links and not a bridge, which would need br_netfilter on this machine."""
    everywhere = {4: "0.0.0.0/0", 6: "::/0"}
    ipam = {
        "type": "hangar-ipam",
        "dataDir": "/run/cni-addresses",  # No pod outlives the node, so no lease should.
        "ranges": [[{"subnet": str(ipaddress.ip_network(text))}] for text in pod_ranges],
        "routes": [{"dst": everywhere[family_of(text)]} for text in pod_ranges],
    }
    plugins = [
        {"type": "ptp", "ipam": ipam},
        {"type": "portmap", "capabilities": {"portMappings": True}},
    ]
    config = {"cniVersion": "1.0.0", "name": "hangar", "plugins": plugins}
    return {
        "/opt/cni/bin/hangar-ipam": _IPAM,
        "/etc/cni/net.d/50-hangar.conflist": json.dumps(config),
    }
