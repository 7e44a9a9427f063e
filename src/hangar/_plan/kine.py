"""kine, which runs beside an API server whose datastore is not etcd."""

from collections.abc import Container, Sequence

from hangar._plan import flags
from hangar._toolbox.catalog import KINE
from hangar._workload import Component, Tool, file_at

NAME = "kine"
TOOL = Tool(NAME, KINE.default_version)
IMAGE = f"rancher/kine:v{KINE.default_version}"
SOCKET = "kine.sock"
# Relative, as a home can be too deep for a socket's path.
ADDRESS = f"unix://{SOCKET}"
ENDPOINT = "KINE_ENDPOINT"
"""The variable with its connection string, and that one's key in the datastore-config Secret."""
ENDPOINT_FILE = "kine/endpoint"
TLS_FLAGS = {"ca-file": "ca.crt", "cert-file": "server.crt", "key-file": "server.key"}
KAMAJIS_PREFIX = "/registry"


def merged_flags(tls_files: Container[str], extra: Sequence[str]) -> flags.Merged:
    wiring = {"listen-address": ADDRESS} | {
        flag: file_at(f"etcd/{name}") for flag, name in TLS_FLAGS.items() if name in tls_files
    }
    defaults = {
        "log-format": "json",
        "metrics-bind-address": "0",
        "datastore-max-idle-connections": "2",
        "datastore-max-open-connections": "10",
    }
    merged = flags.merge(wiring | {"endpoint": ""}, defaults, extra)
    return merged._replace(args=tuple(arg for arg in merged.args if arg != "--endpoint="))


def component(args: tuple[str, ...]) -> Component:
    return Component(NAME, args, TOOL, env_from={ENDPOINT: ENDPOINT_FILE})
