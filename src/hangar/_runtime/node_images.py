"""The images that let a cluster of local nodes come up offline."""

from pathlib import Path

from hangar._binaries.cache import Cache
from hangar._binaries.images import Recipe
from hangar._helper import needs
from hangar._local_cluster import PAUSE_VERSION, image_name
from hangar._workload import Tool

_IPTABLES = [f"ip{six}tables{job}" for six in ("", "6") for job in ("", "-save", "-restore")]
_PROXY_TOOLS = ("nft", "conntrack", "ipset")


def _present(names: dict[str, str]) -> dict[str, Path]:
    return {name: path for name, program in names.items() if (path := needs.program(program))}


def pause() -> Recipe:
    # With SIGCHLD ignored the kernel reaps orphans, which is the pause container's other job.
    command = ("env", "--ignore-signal=CHLD", "sleep", "infinity")
    programs = _present({name: name for name in ("env", "sleep")})
    return Recipe(image_name("pause", PAUSE_VERSION), programs, command, user="65535:65535")


def of(tool: Tool, cache: Cache) -> Recipe:
    name, programs = (
        image_name(tool.name, tool.version),
        {tool.name: cache.path(tool.name, tool.version)},
    )
    if tool.name != "kube-proxy":
        return Recipe(name, programs, (tool.name,))
    helpers = dict.fromkeys(_IPTABLES, "xtables-nft-multi") | {name: name for name in _PROXY_TOOLS}
    places = ("lib/*-linux-gnu*/xtables", "lib64/xtables", "lib/xtables")
    extensions = sorted(path for place in places for path in Path("/usr").glob(f"{place}/*.so"))
    protocols = Path("/etc").glob("protocols")  # ipset looks up "tcp" there.
    return Recipe(name, programs | _present(helpers), (tool.name,), (*extensions, *protocols))
