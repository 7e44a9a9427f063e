"""These tests share one hub and one running tenant, `demo`, to stay quick."""

import pytest

from hangar._kube.objects import key_of

from harness import eventually
from harness.etcd import ExternalEtcd
from harness.home import temporary_home
from harness.names import DATASTORE, TENANT


@pytest.fixture(scope="session")
def shared_home(tmp_path_factory):
    # Long enough that a socket in it could not be bound by its plain path.
    directory = tmp_path_factory.mktemp("shared") / ("deep directory " * 6).strip()
    directory.mkdir()
    with temporary_home(directory) as hangar:
        hangar.first_create = hangar("create", "demo")
        yield hangar


@pytest.fixture
def hangar(shared_home):
    yield shared_home
    for tenant in shared_home.hub.list(TENANT)["items"]:
        if key_of(tenant) != "default/demo":
            shared_home.drop(key_of(tenant))
    shared_home.purge_retained()


@pytest.fixture
def external(shared_home, tmp_path):
    """Ask for it before `hangar`, so that tenants are deleted while it still runs."""
    etcd = ExternalEtcd(shared_home, tmp_path)
    etcd.start()
    yield etcd
    etcd.stop()
    shared_home.hub.delete(DATASTORE, "external")
    eventually(lambda: not shared_home.datastore("external"))
