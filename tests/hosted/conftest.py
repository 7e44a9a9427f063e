"""These tests run as root, in a process of their own, which they cut off from the network."""

import pytest

from hangar._binaries.catalog import CURRENT_ETCD
from hangar._kube.objects import POD, key_of

from harness import kms, minio, names, sandbox
from harness.etcd_cluster import FORMER_ETCD, fetch_etcd
from harness.home import Hangar, temporary_home
from harness.hosting import SYSTEM, Host, etcd_image
from harness.names import TENANT

GATEWAY_ADDRESS = "10.96.0.60"


@pytest.fixture(scope="session")
def cluster(request, tmp_path_factory):
    """With Hangar installed by Helm, and the DataStore `default`."""
    directory = tmp_path_factory.mktemp("hosted")
    fetch_etcd(fetcher := Hangar(directory))
    fetcher("tools", "fetch", "kine")
    minio.install(directory / "minio")
    kms.install_vault(directory / "vault")
    sandbox.prepare(directory, *sandbox.tools_of(request.session))
    with sandbox.services(directory), temporary_home(directory) as home:
        host = Host(home)
        host.install()
        host.hangar.apply(host.etcd.manifest("default"))
        yield host


@pytest.fixture(scope="session")
def with_etcd_images(cluster):
    cluster.home("load", "host", *map(etcd_image, (FORMER_ETCD, CURRENT_ETCD)))
    return cluster


@pytest.fixture
def host(cluster):
    """For a test whose tenants go with it."""
    hub = cluster.hangar.hub
    before = {key_of(tenant) for tenant in hub.list(TENANT)["items"]}
    yield cluster
    cluster.check_logs()
    for key in {key_of(tenant) for tenant in hub.list(TENANT)["items"]} - before:
        cluster.hangar.drop(key)
    cluster.hangar.purge_retained()


@pytest.fixture
def gateways(cluster):
    """It lists their pods."""
    hub, values = cluster.hangar.hub, {"enabled": "true", "address": f"{GATEWAY_ADDRESS}:443"}
    values["service.spec.clusterIP"] = GATEWAY_ADDRESS
    cluster.install(**{f"gateway.{name}": value for name, value in values.items()})
    yield lambda: hub.list(POD, SYSTEM, labelSelector=f"app.kubernetes.io/name={names.GATEWAY}")[
        "items"
    ]
    cluster.install()
