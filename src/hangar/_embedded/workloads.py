"""Hangar's own processes, as Workloads like any tenant's."""

import os
import sys

from msgspec.structs import replace

from hangar import __version__
from hangar._binaries.cache import Cache
from hangar._embedded import start_etcd
from hangar._embedded.manifest import Manifest
from hangar._storage.etcd.versions import progress_flag, reports_progress
from hangar._supervisor.launch import PYTHON_MODULE
from hangar._support import flags
from hangar._support.address import LOOPBACK
from hangar._support.home import Home, system_workload
from hangar._workload import (
    SCRATCH_DIRECTORY,
    Component,
    File,
    Port,
    Probe,
    Template,
    Workload,
    file_at,
    volume_at,
)

_PROXY_KEY = "gateway/proxy.key"


def _inherit(*variables: str) -> dict[str, str]:
    return {name: os.environ[name] for name in variables if name in os.environ}


class _Planner:
    def __init__(self, home: Home, cache: Cache, manifest: Manifest) -> None:
        self._home = home
        self._cache = cache
        self._manifest = manifest

    def _workload(
        self, name: str, stop_order: int, components: list[Component], *files: str
    ) -> Workload:
        template = Template(
            tuple(components), tuple(File(f, (self._home.pki / f).read_bytes()) for f in files)
        )
        return Workload(
            system_workload(name), template, strategy="recreate", stop_order=stop_order
        )

    def _port(self, name: str) -> Port:
        return Port(name, self._manifest.ports[name], fixed=True)

    def _python(self, name: str, *arguments: str) -> Component:
        return Component(
            name=name,
            executable=sys.executable,
            args=(*PYTHON_MODULE, *arguments),
            env=_inherit("PYTHONPATH")
            | {
                "HANGAR_HOME": str(self._home.root),
                "HANGAR_VERSION": __version__,  # So that `up` restarts it after an upgrade.
            },
        )

    def _etcd(self, name: str) -> Component:
        client, peer = self._manifest.address(name).url, self._manifest.address(f"{name}-peer").url
        settings = {
            "name": name,
            "data-dir": volume_at("etcd"),
            "listen-client-urls": client,
            "advertise-client-urls": client,
            "listen-peer-urls": peer,
            "initial-advertise-peer-urls": peer,
            "initial-cluster": f"{name}={peer}",
            "enable-grpc-gateway": "false",
            "logger": "zap",
            # A lone member waits for one election, and can lose none.
            "heartbeat-interval": "50",
            "election-timeout": "250",
            "auto-compaction-mode": "periodic",
            "auto-compaction-retention": "5m",
            "quota-backend-bytes": str(8 * 2**30),
            **progress_flag(self._manifest.etcd_version),
            **self._manifest.etcd_flags,
        }
        for prefix, authority in (("", name), ("peer-", "peer")):
            settings |= {
                f"{prefix}client-cert-auth": "true",
                f"{prefix}trusted-ca-file": file_at(f"{authority}/ca.crt"),
                f"{prefix}cert-file": file_at(f"{authority}/server.crt"),
                f"{prefix}key-file": file_at(f"{authority}/server.key"),
            }
        program = str(self._cache.path("etcd", self._manifest.etcd_version))
        return Component(
            name="etcd",
            executable=sys.executable,
            args=("-IS", start_etcd.__file__, volume_at("etcd"), program, *flags.render(settings)),
            ports=(self._port(name), self._port(f"{name}-peer")),
            readiness=_probe(name, "/health", name),
            liveness=_probe(name, "/version", name),
        )

    def _kubernetes(self, tool: str) -> str:
        return str(self._cache.path(tool, self._manifest.kubernetes_version))

    def hub(self) -> Workload:
        server = {
            "bind-address": LOOPBACK,
            "advertise-address": LOOPBACK,
            "secure-port": str(self._manifest.ports["hub"]),
            "endpoint-reconciler-type": "none",
            "tls-cert-file": file_at("hub/server.crt"),
            "tls-private-key-file": file_at("hub/server.key"),
            "client-ca-file": file_at("hub/ca.crt"),
            "anonymous-auth": "false",
            "authorization-mode": "RBAC",
            "service-account-issuer": "https://kubernetes.default.svc.cluster.local",
            "service-account-key-file": file_at("hub/sa.key"),
            "service-account-signing-key-file": file_at("hub/sa.key"),
            "service-cluster-ip-range": "10.96.0.0/24",
            "etcd-servers": self._manifest.address("hub-etcd").url,
            "etcd-cafile": file_at("hub-etcd/ca.crt"),
            "etcd-certfile": file_at("hub-etcd/client.crt"),
            "etcd-keyfile": file_at("hub-etcd/client.key"),
            "etcd-compaction-interval": "0",
            **flags.QUICK_SHUTDOWN,
            **({} if reports_progress(self._manifest.etcd_version) else flags.NO_STREAMING_LISTS),
        }
        controllers = {
            "kubeconfig": file_at(self._home.hub_kubeconfig.name),
            "controllers": "garbagecollector,namespace,clusterrole-aggregation",
            "leader-elect": "false",
            "secure-port": "0",
            "flex-volume-plugin-dir": SCRATCH_DIRECTORY,
            "kube-api-qps": "200",
            "kube-api-burst": "400",
        }
        components = [
            self._etcd("hub-etcd"),
            Component(
                name="kube-apiserver",
                executable=self._kubernetes("kube-apiserver"),
                args=flags.render(server),
                ports=(self._port("hub"),),
                readiness=_probe("hub", "/readyz", "hub"),
                liveness=_probe("hub", "/livez?exclude=etcd", "hub"),
            ),
            Component(
                name="kube-controller-manager",
                executable=self._kubernetes("kube-controller-manager"),
                args=flags.render(controllers),
                after="kube-apiserver",
            ),
        ]
        files = [*_etcd_files("hub-etcd"), *_files("hub", "server", "client"), "hub/sa.key"]
        return self._workload("hub", 0, components, *files, self._home.hub_kubeconfig.name)

    def datastore(self) -> Workload:
        # When tenants crowd it out, their controllers lose their leases, and restart.
        etcd = replace(self._etcd("datastore"), favoured=True)
        return self._workload("datastore", 1, [etcd], *_etcd_files("datastore"))

    def gateway(self) -> Workload:
        program = self._python(
            "gateway", "hangar._gateway", *map(str, self._manifest.address("gateway"))
        )
        # It reads these from the home. As files here, new ones restart it.
        return self._workload("gateway", 1, [program], "gateway/server.crt", _PROXY_KEY)

    def manager(self) -> Workload:
        program = self._python("manager", "hangar", "manager")
        sources = _inherit(
            "HANGAR_CONDA_CHANNEL",
            "HANGAR_KUBERNETES_RELEASES",
            "HANGAR_ETCD_RELEASES",
            "HANGAR_KINE_RELEASES",
            "HANGAR_COREDNS_RELEASES",
            "HANGAR_KUBERNETES_VERSION",
            "HANGAR_SPARE",
            "GOPROXY",
        )
        gateway = str(self._manifest.address("gateway"))  # So that another restarts it.
        component = replace(
            program,
            env=program.env
            | sources
            | {"MALLOC_ARENA_MAX": "1"}  # Otherwise each thread keeps what it has freed.
            | {"HANGAR_CACHE": str(self._cache.root), "HANGAR_GATEWAY": gateway},
            ports=(self._port("manager"),),
            readiness=_probe("manager", "/readyz", "hub"),
            liveness=_probe("manager", "/healthz", "hub"),
        )
        # First to stop, or it would report the others' stopping, and revive the supervisor.
        return self._workload("manager", -1, [component], *_files("hub", "client"), _PROXY_KEY)


def _probe(port: str, path: str, authority: str) -> Probe:
    return Probe(port, path, *_files(authority, "client"))


def _files(authority: str, *leaves: str) -> list[str]:
    pairs = [f"{authority}/{leaf}.{ending}" for leaf in leaves for ending in ("crt", "key")]
    return [f"{authority}/ca.crt", *pairs]


def _etcd_files(name: str) -> list[str]:
    return [*_files(name, "server", "client"), *_files("peer", "server")]


def system_workloads(home: Home, cache: Cache, manifest: Manifest) -> list[Workload]:
    """The slowest to start comes first."""
    planner = _Planner(home, cache, manifest)
    return [planner.hub(), planner.datastore(), planner.manager(), planner.gateway()]


def only_hub_etcd(system: list[Workload]) -> list[Workload]:
    hub, _, manager, gateway = system
    etcd = replace(hub.template, components=hub.template.components[:1])
    return [replace(hub, template=etcd), replace(manager, replicas=0), gateway]
