"""These tests share one hub, one Vault and one token."""

import pytest

from hangar._kube.objects import SECRET, key_of

from harness import eventually
from harness.home import temporary_home
from harness.kms import SoftHsm, Vault, install_vault
from harness.names import ENCRYPTION, TENANT


@pytest.fixture(scope="session")
def vault(tmp_path_factory):
    directory = tmp_path_factory.mktemp("vault")
    with Vault(install_vault(directory / "conda"), directory) as running:
        yield running


@pytest.fixture(scope="session")
def hsm(tmp_path_factory):
    return SoftHsm(tmp_path_factory.mktemp("hsm"))


@pytest.fixture(scope="session")
def home(tmp_path_factory):
    with temporary_home(tmp_path_factory.mktemp("keys")) as hangar:
        hangar("up")
        yield hangar


@pytest.fixture
def hangar(home):
    yield home
    for tenant in home.hub.list(TENANT)["items"]:
        home.drop(key_of(tenant))
    eventually(lambda: not home.hub.list(ENCRYPTION)["items"])
    eventually(lambda: not home.hub.list(SECRET, labelSelector="kamaji.clastix.io/name")["items"])
    eventually(lambda: not list(home.home.glob("workloads/tenant.*")))
