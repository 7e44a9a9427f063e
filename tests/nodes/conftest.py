"""These tests run as root, in a process of their own, which they cut off from the network."""

import os
import shutil

import pytest

from hangar._helper import needs
from hangar._support.errors import Stalled

from harness import require, sandbox
from harness.home import Hangar, temporary_home

_PROGRAMS = "busybox curl dnsmasq docker-registry podman skopeo socat sudo tinyproxy"


@pytest.fixture(scope="session")
def sandbox_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("sandbox")


@pytest.fixture(scope="session", autouse=True)
def outside(sandbox_directory):
    """The words that run a command on the outside host."""
    require(os.geteuid() == 0, "root")
    for program in _PROGRAMS.split():
        require(shutil.which(program), program)
    try:
        needs.check()
    except Stalled as lack:
        require(False, lack)
    fetcher = Hangar(sandbox_directory, HANGAR_KUBERNETES_RELEASES="http://127.0.0.1:9")
    fetcher("tools", "fetch", "coredns", "etcd")
    for version in ("1.33", "1.34.3"):
        fetcher("tools", "fetch", "--version", version, "kube-apiserver", "kubelet", "kubectl")
    sandbox.enter(sandbox_directory)
    with sandbox.services(sandbox_directory) as there:
        yield there


@pytest.fixture(scope="module")
def hangar(tmp_path_factory):
    before = sandbox.host_state()
    with temporary_home(tmp_path_factory.mktemp("nodes")) as home:
        yield home
    assert sandbox.host_state() == before
