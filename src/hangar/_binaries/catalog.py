"""The tools that Hangar knows, and their versions."""

import re
from typing import NamedTuple

from hangar._support.errors import BadInput


class Project(NamedTuple):
    name: str
    default_version: str
    oldest: tuple[int, int]


KUBERNETES = Project("Kubernetes", "1.34.3", oldest=(1, 29))
CURRENT_ETCD = "3.6.17"
CONDA_ETCD = "3.4.16"
"""The newest on conda-forge, for where no other can be had. It cannot keep tenants apart."""
ETCD = Project("etcd", CURRENT_ETCD, oldest=(3, 4))
COREDNS = Project("CoreDNS", "1.8.4", oldest=(1, 8))
HELM = Project("Helm", "4.1.3", oldest=(3, 14))
KINE = Project("kine", "0.16.5", oldest=(0, 14))
KONNECTIVITY = Project("Konnectivity", "0.36.0", oldest=(0, 29))
KWOK = Project("kwok", "0.8.0", oldest=(0, 8))


class Source(NamedTuple):
    project: Project
    package: str
    """On conda-forge and, for a Go command, among the modules that Hangar ships."""
    go_command: str | None = None
    on_conda: bool = True


_NETWORK_PROXY = "sigs.k8s.io/apiserver-network-proxy/cmd"

TOOLS = {
    "kube-apiserver": Source(KUBERNETES, "kubernetes-server"),
    "kube-controller-manager": Source(KUBERNETES, "kubernetes-server"),
    "kube-scheduler": Source(KUBERNETES, "kubernetes-server"),
    "kubectl": Source(KUBERNETES, "kubernetes-client"),
    "kubeadm": Source(KUBERNETES, "kubernetes-node"),
    "kubelet": Source(KUBERNETES, "kubernetes-node"),
    "kube-proxy": Source(KUBERNETES, "kubernetes-node"),
    "etcd": Source(ETCD, "etcd", "go.etcd.io/etcd/server/v3"),
    "etcdctl": Source(ETCD, "etcd", "go.etcd.io/etcd/etcdctl/v3"),
    "etcdutl": Source(ETCD, "etcd", "go.etcd.io/etcd/etcdutl/v3", on_conda=False),
    "kine": Source(KINE, "kine", "github.com/k3s-io/kine", on_conda=False),
    "kwok": Source(KWOK, "kwok", "sigs.k8s.io/kwok/cmd/kwok", on_conda=False),
    "coredns": Source(COREDNS, "coredns"),
    "helm": Source(HELM, "kubernetes-helm"),
    "konnectivity-server": Source(
        KONNECTIVITY, "konnectivity", f"{_NETWORK_PROXY}/server", on_conda=False
    ),
    "konnectivity-agent": Source(
        KONNECTIVITY, "konnectivity", f"{_NETWORK_PROXY}/agent", on_conda=False
    ),
}

CONTROL_PLANE = ("kube-apiserver", "kube-controller-manager", "kube-scheduler")
NODE = ("kubelet", "kubeadm", "kube-proxy")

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
