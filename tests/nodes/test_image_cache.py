"""Two clusters of one home pull from a registry that the test starts."""

import hashlib

import pytest

from harness import eventually
from harness.cluster import Cluster, image_archive, pod
from harness.registry import LOGIN, docker_hub

ALWAYS = {"imagePullPolicy": "Always"}


@pytest.fixture(scope="module")
def registry(tmp_path_factory):
    with docker_hub(tmp_path_factory.mktemp("registry")) as hub:
        yield hub


@pytest.fixture(scope="module")
def clusters(registry, hangar):
    for name in ("first", "second"):
        hangar("create", name, "--nodes=1")
    return Cluster(hangar, "first"), Cluster(hangar, "second")


def runs(cluster, name, image, script="echo here", **spec):
    cluster.apply(pod(name, image=image, container=ALWAYS, **spec))
    return cluster.shell(name, script)


def cached(hangar):
    return sorted(hangar.home.glob("image-cache/v1/blobs/*"))


def test_a_second_cluster_pulls_nothing_and_a_tag_that_moves_is_followed(
    registry, clusters, hangar
):
    first, second = clusters
    with registry.running():
        registry.push(image_archive(), "library/tools:1")
        assert runs(first, "a", "tools:1") == "here"
        assert len(once := registry.downloads()) == 3, "a manifest, a config and a layer"
        assert runs(second, "a", "tools:1") == "here"
        assert registry.downloads() == once
        registry.push(image_archive("tools:more", "uname"), "library/tools:1")
        assert runs(first, "b", "tools:1", "echo /usr/local/bin/un*") == "/usr/local/bin/uname"
    assert all(hashlib.sha256(one.read_bytes()).hexdigest() == one.name for one in cached(hangar))
    assert runs(second, "offline", "tools:1", "echo /usr/local/bin/un*") == "/usr/local/bin/uname"


def test_an_image_that_needs_a_password_is_not_shared(registry, clusters, hangar):
    (first, second), before = clusters, cached(hangar)
    login = [
        f"--docker-{name}={value}"
        for name, value in zip(("username", "password"), LOGIN.split(":"), strict=True)
    ]
    with registry.running():
        registry.push(image_archive("tools:private", "id"), "owner/private:1")
        first.kubectl("create", "secret", "docker-registry", "login", *login)
        assert (
            runs(first, "own", "owner/private:1", imagePullSecrets=[{"name": "login"}]) == "here"
        )
        second.apply(pod("stranger", image="owner/private:1"))
        eventually(lambda: "access denied" in second.kubectl("describe", "pod", "stranger"))
    assert cached(hangar) == before
