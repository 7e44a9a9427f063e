"""These tests share one hub, with the tenants a and b on a datastore each."""

import pytest

from hangar._kube.objects import key_of

from harness import eventually, tenant_manifest
from harness.etcd import ExternalEtcd
from harness.home import temporary_home
from harness.names import CATALOG_ENTRY, TENANT


@pytest.fixture(scope="session")
def home(tmp_path_factory):
    with temporary_home(tmp_path_factory.mktemp("fleet")) as hangar:
        (etcd := ExternalEtcd(hangar, tmp_path_factory.mktemp("etcd"))).start()
        try:
            etcd.enable_auth()
            tenants = tenant_manifest("a", 1), tenant_manifest("b", 1, dataStore="other")
            hangar.apply(etcd.manifest("other"), *tenants)
            yield hangar
        finally:
            etcd.stop()


@pytest.fixture
def hangar(home):
    yield home
    for key in {key_of(tenant) for tenant in home.hub.items(TENANT)} - {"default/a", "default/b"}:
        home.drop(key)
    for entry in home.hub.items(CATALOG_ENTRY):
        home.hub.delete(CATALOG_ENTRY, key_of(entry))
    eventually(lambda: not list(home.hub.items(CATALOG_ENTRY)))
