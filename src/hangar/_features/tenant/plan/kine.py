"""kine, which runs beside an API server whose datastore is not etcd."""

import posixpath
from collections.abc import Container, Sequence

from hangar._api.tenant import Tenant
from hangar._binaries.catalog import KINE
from hangar._storage.kine import program
from hangar._support import flags
from hangar._workload import Component, Tool, file_at

NAME = "kine"
TOOL = Tool(NAME, KINE.default_version)
IMAGE = f"rancher/kine:v{KINE.default_version}"
ENDPOINT_FILE = "kine/endpoint"


def prefix_in(arguments: Sequence[str] | None) -> str:
    """Under which an API server with these flags keeps its keys. On kine, Kamaji sets none."""
    *_, given = ["registry", *flags.items(arguments, "etcd-prefix")]
    return posixpath.normpath(f"/{given.strip('/')}")


def kamajis_prefix(tenant: Tenant) -> str:
    return prefix_in(tenant.deployment.extra_args.api_server)


def merged_flags(tls_files: Container[str], extra: Sequence[str]) -> flags.Merged:
    wiring = {"listen-address": program.ADDRESS} | {
        flag: file_at(f"etcd/{name}")
        for flag, name in program.TLS_FLAGS.items()
        if name in tls_files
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
    return Component(NAME, args, TOOL, env_from={program.ENDPOINT: ENDPOINT_FILE})
