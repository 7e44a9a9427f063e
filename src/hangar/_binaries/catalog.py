"""The tools that Hangar knows, and their versions."""

import re
from typing import NamedTuple

from hangar._support.errors import BadInput


class Project(NamedTuple):
    name: str
    default_version: str
    oldest: tuple[int, int]


class Release(NamedTuple):
    """A minor version of Kubernetes."""

    version: str
    """The patch that Hangar takes unless it is told another."""
    coredns: str
    """The version that its kubeadm installs."""


RELEASES = {
    29: Release("1.29.4", "1.11.1"),
    30: Release("1.30.3", "1.11.3"),
    31: Release("1.31.4", "1.11.3"),
    32: Release("1.32.3", "1.11.3"),
    33: Release("1.33.4", "1.12.0"),
    34: Release("1.34.3", "1.12.1"),
    35: Release("1.35.12", "1.13.1"),
    36: Release("1.36.8", "1.14.2"),
    37: Release("1.37.3", "1.14.6"),
}
NEWEST = RELEASES[max(RELEASES)]

KUBERNETES = Project("Kubernetes", "1.34.3", oldest=(1, 29))
"""This version is on conda-forge. `defaults.py` chooses a newer one where it can."""
CURRENT_ETCD = "3.6.17"
CONDA_ETCD = "3.4.16"
"""The newest on conda-forge, for where no other can be had. It cannot keep tenants apart."""
ETCD = Project("etcd", CURRENT_ETCD, oldest=(3, 4))
COREDNS = Project("CoreDNS", "1.12.1", oldest=(1, 8))
CONDA_COREDNS = "1.8.4"
HELM = Project("Helm", "4.1.3", oldest=(3, 14))
KINE = Project("kine", "0.16.5", oldest=(0, 14))
KONNECTIVITY = Project("Konnectivity", "0.36.0", oldest=(0, 29))
KWOK = Project("kwok", "0.8.0", oldest=(0, 8))
METRICS_SERVER = Project("metrics-server", "0.8.1", oldest=(0, 8))
GATEWAY_API = Project("Gateway API", "1.5.1", oldest=(1, 5))
TRAEFIK = Project("Traefik", "3.7.1", oldest=(3, 7))


class Source(NamedTuple):
    project: Project
    package: str
    """On conda-forge. Tools of one package are downloaded together."""
    go_command: str | None = None
    on_conda: bool = True

    @property
    def module(self) -> str:
        """The directory in `go` that pins it. Tools of one module are built together."""
        return self.project.name.lower().replace(" ", "-")


def _kubernetes(package: str, *tools: str) -> dict[str, Source]:
    return {tool: Source(KUBERNETES, package, f"k8s.io/kubernetes/cmd/{tool}") for tool in tools}


CONTROL_PLANE = ("kube-apiserver", "kube-controller-manager", "kube-scheduler")
NODE = ("kubeadm", "kubelet", "kube-proxy")
_NETWORK_PROXY = "sigs.k8s.io/apiserver-network-proxy/cmd"

TOOLS = {
    **_kubernetes("kubernetes-server", *CONTROL_PLANE),
    **_kubernetes("kubernetes-client", "kubectl"),
    **_kubernetes("kubernetes-node", *NODE),
    "etcd": Source(ETCD, "etcd", "go.etcd.io/etcd/server/v3"),
    "etcdctl": Source(ETCD, "etcd", "go.etcd.io/etcd/etcdctl/v3"),
    "etcdutl": Source(ETCD, "etcd", "go.etcd.io/etcd/etcdutl/v3", on_conda=False),
    "kine": Source(KINE, "kine", "github.com/k3s-io/kine", on_conda=False),
    "kwok": Source(KWOK, "kwok", "sigs.k8s.io/kwok/cmd/kwok", on_conda=False),
    "coredns": Source(COREDNS, "coredns", "github.com/coredns/coredns"),
    "metrics-server": Source(
        METRICS_SERVER,
        "metrics-server",
        "sigs.k8s.io/metrics-server/cmd/metrics-server",
        on_conda=False,
    ),
    "traefik": Source(TRAEFIK, "traefik"),
    "gateway-api": Source(GATEWAY_API, "gateway-api", on_conda=False),  # A list of its CRDs.
    "helm": Source(HELM, "kubernetes-helm"),
    "konnectivity-server": Source(
        KONNECTIVITY, "konnectivity", f"{_NETWORK_PROXY}/server", on_conda=False
    ),
    "konnectivity-agent": Source(
        KONNECTIVITY, "konnectivity", f"{_NETWORK_PROXY}/agent", on_conda=False
    ),
}

FULL_VERSION = r"\d{1,4}\.\d{1,4}\.\d{1,4}(?:-[0-9A-Za-z.-]{1,40})?"


def parse_version(text: str, project: Project) -> str:
    """A full version, or a minor one such as 1.33, without the leading v."""
    version = text.removeprefix("v")
    if not re.fullmatch(rf"\d{{1,4}}\.\d{{1,4}}|{FULL_VERSION}", version, re.ASCII):
        minor = project.default_version.rpartition(".")[0]
        raise BadInput(
            f"{text!r} is no version of {project.name}. "
            f"Write one like {minor} or {project.default_version}."
        )
    return version


def is_minor(version: str) -> bool:
    return version.count(".") == 1


def order(version: str) -> tuple[int, ...]:
    """A sort key. A pre-release comes before its release."""
    numbers, _, pre_release = version.partition("-")
    return (*map(int, numbers.split(".")), not pre_release)


def is_supported(version: str, project: Project) -> bool:
    return order(version)[:2] >= project.oldest


def minor_of(version: str) -> int:
    return int(version.split(".")[1])


def release_of(version: str) -> Release:
    """For a version that Hangar does not know, the nearest."""
    return RELEASES[min(max(minor_of(version), min(RELEASES)), max(RELEASES))]
