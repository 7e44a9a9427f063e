"""A home as users have it, with a spare."""

import json
from functools import partial

import psutil
import pytest

from hangar._kube.blocking import BlockingClient
from hangar._kube.objects import CONFIG_MAP, DEPLOYMENT, POD, dig

from harness import eventually
from harness.cluster import deployment
from harness.fleet import Route
from harness.home import temporary_home
from harness.killing import kill_manager


@pytest.fixture(scope="module")
def hangar(tmp_path_factory):
    with temporary_home(tmp_path_factory.mktemp("spare"), HANGAR_SPARE="") as home:
        home("up")
        yield home


def processes_of(hangar, name):
    own = f"tenant.default.{name}/"
    return {pids[0] for role, pids in hangar.processes().items() if role.startswith(own)}


def spares_schema(hangar):
    entry = hangar.etcdctl("get", "--print-value-only", "kubehangar.io/v1/tenants/spare").stdout
    return entry.strip() and json.loads(entry)["schema"]


def controllers_work(hangar, name, app):
    client = hangar.client(name)
    client.create(DEPLOYMENT, deployment(app) | DEPLOYMENT.new(f"default/{app}"))
    pods = partial(client.items, POD, labelSelector=f"app={app}")
    return eventually(lambda: any(dig(pod, "status.conditions") for pod in pods()))


def test_it_becomes_a_tenant_like_any_other(hangar):
    running, schema = hangar.frozen_spare(), spares_schema(hangar)
    assert "spare" not in hangar("list").stdout
    hangar("create", "first")
    assert processes_of(hangar, "first") == running and hangar.schema("first") == schema
    by_name = hangar.access("first")._replace(server_name="first.default.svc")
    assert BlockingClient(by_name, "test").get(CONFIG_MAP, "kube-public/cluster-info")
    assert "kubernetes-admin" in Route(hangar, "first", "sni").kubectl("auth", "whoami")
    assert controllers_work(hangar, "first", "one")
    assert "Serving securely" in hangar("logs", "first", "--tail=100000").stdout

    psutil.Process(supervisor := hangar.processes()["supervisor"][0]).kill()
    eventually(lambda: hangar.processes().get("supervisor", [supervisor]) != [supervisor])
    hangar("up")
    assert controllers_work(hangar, "first", "two") and processes_of(hangar, "first") == running

    hangar.frozen_spare()
    hangar("create", "second")
    foreign = hangar.access("second")._replace(certificate=by_name.certificate, key=by_name.key)
    assert hangar.access("second").ca != by_name.ca
    assert Route(hangar, "second").who(login=foreign) == 401
    assert hangar.etcdctl("get", "--prefix", f"/{schema}/", tenant="second").returncode

    hangar("restart", "first")
    assert controllers_work(hangar, "first", "three")
    hangar("delete", "first", "second", "--purge")
    assert not hangar.keys(f"/{schema}/")
    assert not [path for path in hangar.home.glob("workloads/*") if path.is_symlink()]


def test_the_next_manager_erases_it_and_none_is_kept_on_request(hangar):
    running, schema = hangar.frozen_spare(), spares_schema(hangar)
    hangar.etcdctl("put", mark := f"/{schema}/mark", "of the former spare")
    assert hangar.keys(mark)
    kill_manager(hangar)
    eventually(lambda: hangar.frozen_spare().isdisjoint(running))
    assert spares_schema(hangar) == schema and not hangar.keys(mark)

    hangar("down")
    assert not [*hangar.home.glob("workloads/spare.*")]
    hangar.env["HANGAR_SPARE"] = "off"
    hangar("up")
    eventually(lambda: not (spares_schema(hangar) or hangar.keys(f"/{schema}/")))
    assert not [role for role in hangar.processes() if role.startswith("spare.")]
