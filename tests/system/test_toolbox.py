"""Fetching, against a conda channel and a release site of the test's own."""

import hashlib
import io
import json
import os
import platform
import socket
import subprocess
import tarfile

import pytest

from hangar._binaries import catalog

from harness.home import Hangar
from harness.web import serving

SUBDIRECTORY, ARCHITECTURE = {
    "x86_64": ("linux-64", "amd64"),
    "aarch64": ("linux-aarch64", "arm64"),
}[platform.machine()]


def script(version):
    return f"#!/bin/sh\necho Client Version: v{version}\n".encode()


def publish_channel(root, versions):
    packages = {}
    for subdirectory in ("noarch", SUBDIRECTORY):
        (root / subdirectory).mkdir(parents=True)
    for version in versions:
        path = root / SUBDIRECTORY / f"kubernetes-client-{version}-0.tar.bz2"
        with tarfile.open(path, "w:bz2") as archive:
            member = tarfile.TarInfo("bin/kubectl")
            member.size = len(script(version))
            archive.addfile(member, io.BytesIO(script(version)))
        packages[path.name] = {
            "name": "kubernetes-client",
            "version": version,
            "build": "0",
            "build_number": 0,
            "subdir": SUBDIRECTORY,
            "sha256": hashlib.sha256(path.read_bytes()).hexdigest(),
        }
    (root / "noarch/repodata.json").write_text('{"packages": {}}')
    (root / SUBDIRECTORY / "repodata.json").write_text(json.dumps({"packages": packages}))


def publish_release(root, version):
    directory = root / f"v{version}/bin/linux/{ARCHITECTURE}"
    directory.mkdir(parents=True)
    for tool in ("kubectl", "kube-apiserver"):
        (directory / tool).write_bytes(script(version))
        (directory / f"{tool}.sha256").write_text(hashlib.sha256(script(version)).hexdigest())
    (root / f"stable-{version.rpartition('.')[0]}.txt").write_text(f"v{version}\n")


def publish_etcd(root, version):
    stem = f"etcd-v{version}-linux-{ARCHITECTURE}"
    (directory := root / f"v{version}").mkdir(parents=True)
    with tarfile.open(path := directory / f"{stem}.tar.gz", "w:gz") as archive:
        for name in ("etcd", "etcdctl", "etcdutl", "README.md", "../../escaped"):
            member = tarfile.TarInfo(f"{stem}/{name}")
            member.size = len(script(version))
            archive.addfile(member, io.BytesIO(script(version)))
    sums = {
        "0" * 64: f"etcd-v{version}-darwin-amd64.zip",
        hashlib.sha256(path.read_bytes()).hexdigest(): path.name,
    }
    (directory / "SHA256SUMS").write_text("".join(f"{s}  {n}\n" for s, n in sums.items()))


@pytest.fixture
def site(tmp_path):
    publish_channel(tmp_path / "site/channel", ["1.33.2", "1.33.10", "1.34.3"])
    publish_release(tmp_path / "site/release", "1.40.1")
    publish_etcd(tmp_path / "site/etcd", "3.6.17")
    with serving(tmp_path / "site") as server:
        yield server


@pytest.fixture
def box(site, tmp_path):
    return Hangar(
        tmp_path,
        HANGAR_CACHE=str(tmp_path / "cache"),
        HANGAR_CONDA_CHANNEL=f"{site.url}/channel",
        HANGAR_KUBERNETES_RELEASES=f"{site.url}/release",
        HANGAR_ETCD_RELEASES=f"{site.url}/etcd",
        HANGAR_COREDNS_RELEASES=f"{site.url}/coredns",
        HANGAR_KUBERNETES_VERSION="",
    )


def version_of(box, *flags):
    return subprocess.check_output([box.tool("kubectl", *flags)], text=True).split()[-1]


def test_a_minor_version_means_its_newest_patch_and_works_offline(box, site, tmp_path):
    assert version_of(box, "--version=1.33") == "v1.33.10"
    assert version_of(box) == "v1.34.3"
    site.shutdown()
    site.server_close()
    (tmp_path / "cache/v1/conda-index.json").unlink()
    assert version_of(box, "--version=v1.33") == "v1.33.10"
    assert (
        "does not answer" in box("tools", "fetch", "kubectl", "--version=1.33.2", status=1).stderr
    )


def test_parallel_first_runs_download_once(box, site):
    runs = [box.start("tools", "fetch", "kubectl") for _ in range(4)]
    assert len({run.communicate()[0] for run in runs}) == 1
    assert [run.returncode for run in runs] == [0] * 4
    assert sum(path.endswith("1.34.3-0.tar.bz2") for path in site.requests) == 1


def test_what_conda_lacks_comes_from_the_release_downloads(box):
    assert version_of(box, "--version=1.40") == "v1.40.1"
    listed = {e["tool"]: e for e in json.loads(box("tools", "list", "-o", "json").stdout)}
    assert listed.keys() == catalog.TOOLS.keys() - {"helm", "traefik"}, "the rest can be built"
    assert listed["kubectl"]["cached"] == ["1.40.1"]
    assert listed["kubectl"]["available"] == [
        *("1.33.2", "1.33.10", "1.34.3"),
        *(catalog.RELEASES[minor].version for minor in (35, 36, 37)),
        "1.40.1",
    ]


def test_the_default_is_the_newest_minor_that_can_be_downloaded(box, site, tmp_path):
    def a_day_later():
        os.utime(tmp_path / "cache/v1/default-kubernetes", (0, 0))

    older, newest = catalog.RELEASES[36].version, catalog.NEWEST.version
    assert version_of(box) == "v1.34.3"
    publish_release(tmp_path / "site/release", older)
    asked = len(site.requests)
    assert (version_of(box, "--version="), len(site.requests)) == ("v1.34.3", asked)
    a_day_later()
    assert older in box("tools", "path", "kubectl").stdout
    assert f"Kubernetes {older}," in box("version").stdout
    a_day_later()
    box.env["HANGAR_KUBERNETES_RELEASES"] = "off"
    assert older in box("tools", "path", "kubectl").stdout, "it does not go back while offline"
    a_day_later()
    box.env["HANGAR_KUBERNETES_RELEASES"] = f"{site.url}/release"
    publish_release(tmp_path / "site/release", newest)
    assert newest in box("tools", "path", "kubectl").stdout
    box.env["HANGAR_KUBERNETES_VERSION"] = "v1.34"
    assert "1.34.3" in box("tools", "path", "kubectl").stdout
    box.env["HANGAR_KUBERNETES_VERSION"] = "latest"
    assert "HANGAR_KUBERNETES_VERSION: 'latest' is no version" in box("version", status=2).stderr


def test_a_site_that_never_answers_does_not_keep_the_default_from_being_chosen(box):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        box.env["HANGAR_KUBERNETES_RELEASES"] = f"http://127.0.0.1:{silent.getsockname()[1]}"
        assert version_of(box) == "v1.34.3"


def test_coredns_is_the_one_that_kubeadm_names(box, tmp_path):
    (directory := tmp_path / "site/coredns/v1.12.1").mkdir(parents=True)
    with tarfile.open(
        path := directory / f"coredns_1.12.1_linux_{ARCHITECTURE}.tgz", "w:gz"
    ) as tar:
        (member := tarfile.TarInfo("coredns")).size = len(script("1.12.1"))
        tar.addfile(member, io.BytesIO(script("1.12.1")))
    digest = hashlib.sha256(path.read_bytes()).hexdigest()
    path.with_name(f"{path.name}.sha256").write_text(f"{digest}  {path.name}\n")
    assert "v1.12.1" in subprocess.check_output([box.tool("coredns")], text=True)


def test_a_current_etcd_comes_from_its_release_in_one_download(box, site, tmp_path):
    for tool in ("etcd", "etcdutl"):
        assert "v3.6.17" in subprocess.check_output([box.tool(tool, "--version=3.6")], text=True)
    assert sum(path.endswith(".tar.gz") for path in site.requests) == 1
    assert not list(tmp_path.rglob("escaped"))
    assert "3.6.17" in box("tools", "fetch", "etcd", "--version=3.6.99", status=2).stderr


@pytest.mark.parametrize(
    ("tool", "version", "file"),
    [
        ("kubectl", "1.34.3", f"channel/{SUBDIRECTORY}/kubernetes-client-1.34.3-0.tar.bz2"),
        ("kubectl", "1.40.1", f"release/v1.40.1/bin/linux/{ARCHITECTURE}/kubectl"),
        ("etcd", "3.6.17", f"etcd/v3.6.17/etcd-v3.6.17-linux-{ARCHITECTURE}.tar.gz"),
    ],
)
def test_a_download_with_the_wrong_checksum_is_discarded(box, tmp_path, tool, version, file):
    with (tmp_path / "site" / file).open("ab") as published:
        published.write(b"tampered")
    assert "checksum" in box("tools", "fetch", tool, "--version", version, status=1).stderr
    assert not [path for path in (tmp_path / "cache").rglob(tool) if path.is_file()]


def test_own_binaries(box, site, tmp_path):
    (tmp_path / "kubectl").write_bytes(script("1.41.0-alpha.1"))
    (tmp_path / "kubectl").chmod(0o755)
    assert "kubectl 1.41.0-alpha.1" in box("tools", "add", ".").stdout
    assert version_of(box, "--version=1.41.0-alpha.1") == "v1.41.0-alpha.1"
    assert site.requests == []
