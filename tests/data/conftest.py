"""These tests share one hub, and one server of each kind as a DataStore."""

from contextlib import ExitStack

import pytest

from hangar._kube.objects import key_of

from harness.databases import MariaDB, Nats, PostgreSQL
from harness.etcd import ExternalEtcd
from harness.home import temporary_home
from harness.names import TENANT


@pytest.fixture(scope="session")
def home(tmp_path_factory):
    with ExitStack() as stack:
        servers = {
            "postgres": stack.enter_context(PostgreSQL(tls=True)),
            "maria": stack.enter_context(MariaDB(tls=True)),
            "nats": stack.enter_context(Nats(tls=True)),
        }
        hangar = stack.enter_context(temporary_home(tmp_path_factory.mktemp("data")))
        hangar("tools", "fetch", "kine")
        (etcd := ExternalEtcd(hangar, tmp_path_factory.mktemp("etcd"))).start()
        stack.callback(etcd.stop)
        etcd.enable_auth()
        hangar.servers = servers | {"other": etcd}
        hangar.apply(*(server.manifest(name) for name, server in hangar.servers.items()))
        yield hangar


@pytest.fixture
def hangar(home):
    yield home
    for tenant in home.hub.list(TENANT)["items"]:
        home.drop(key_of(tenant))
    home.purge_retained()
