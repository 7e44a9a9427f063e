"""A user with every right in one namespace, status included, and a neighbour's tenant."""

import json
import socket

import pytest
from cryptography import x509

from hangar._kube.merge import merged
from hangar._kube.objects import NAMESPACE, SECRET
from hangar._kube.verbs import ApiError

from harness import names, tenant_manifest
from harness.names import DATASTORE, KUBECONFIG_GENERATOR, TENANT
from harness.objects import secret_data

NAMES = {"dataStoreSchema": "theirs", "dataStoreUsername": "their_user"}


@pytest.fixture(scope="module")
def user(cluster):
    kubectl = cluster.cluster.kubectl
    cluster.hangar.apply(
        NAMESPACE.new("mine"), NAMESPACE.new("next-door"), tenant_manifest("next-door/t", **NAMES)
    )
    kubectl("create", "serviceaccount", "me", "-n", "mine")
    kubectl(
        "create",
        "rolebinding",
        "all",
        "-n",
        "mine",
        "--clusterrole=cluster-admin",
        "--serviceaccount=mine:me",
    )
    config = json.loads(kubectl("config", "view", "--raw", "-o", "json"))
    # Through a credential plugin, as on a cloud's cluster.
    credential = {"status": {"token": kubectl("create", "token", "me", "-n", "mine")}}
    config["users"][0]["user"] = {"exec": {"command": "echo", "args": [json.dumps(credential)]}}
    (path := cluster.directory / "me.kubeconfig").write_text(json.dumps(config))
    yield cluster.as_user(path)
    cluster.hangar.drop("next-door/t")


def certified_users(user):
    secrets = map(secret_data, user.hub.list(SECRET, "mine")["items"])
    certificates = [
        x509.load_pem_x509_certificate(s["server.crt"]) for s in secrets if "server.crt" in s
    ]
    return {certificate.subject.rfc4514_string() for certificate in certificates}


def test_commands_work_within_the_namespace(user, host):
    user("create", "mine/t")
    assert "Ready" in user("describe", "mine/t").stdout
    assert "kube-system" in user("kubectl", "mine/t", "--", "get", "namespaces").stdout
    assert "forbidden" in user("kubeconfig", "next-door/t", status=1).stderr
    user("delete", "mine/t")


def test_what_refers_beyond_a_namespace_is_not_the_users_to_make(user, host):
    generator = KUBECONFIG_GENERATOR.new("mine", spec={"user": {"stringValue": "me"}})
    for kind, resource in (
        (DATASTORE, host.etcd.manifest("mine")),
        (KUBECONFIG_GENERATOR, generator),
    ):
        with pytest.raises(ApiError, match="forbidden"):
            user.hub.apply(kind, resource)


@pytest.mark.parametrize("field", NAMES)
def test_a_neighbours_names_cannot_be_asked_for(user, host, field):
    assert "belongs to another" in user.put(
        tenant_manifest("mine/t", **{field: NAMES[field]}), "NameRefused"
    )
    assert not certified_users(user)


@pytest.mark.parametrize("adopted", [False, True])
@pytest.mark.parametrize(
    "forged", [{"user": "their_user", "schema": "theirs"}, {"user": "root"}, {"schema": "theirs"}]
)
def test_a_forged_status_gets_no_certificate_and_erases_nothing(user, host, forged, adopted):
    host.etcd.ctl("put", "/theirs/secret", "value")
    user.put(tenant_manifest("mine/t"))
    own = certified_users(user)
    user.hub.patch(TENANT, "mine/t", {"status": {"storage": {"setup": forged}}}, part="/status")
    annotations = {"look": "again"} | (
        {names.PAUSE_ANNOTATION: names.ADOPTED_BY_HANGAR} if adopted else {}
    )
    user.hub.patch(TENANT, "mine/t", {"metadata": {"annotations": annotations}})
    user.until("mine/t", "NotAdoptable" if adopted else "DataMissing")
    assert certified_users(user) == own
    user.drop("mine/t")
    assert host.etcd.keys("/theirs/") and "their_user" in host.etcd.ctl("user", "list").stdout


def test_a_forged_status_gets_nothing_while_the_datastore_cannot_be_asked(user, host):
    host.hangar.apply(host.etcd.manifest("silent", ["127.0.0.1:9"]), status=1)
    user.put(tenant_manifest("mine/t", dataStore="silent"), "DataStoreUnreachable")
    labels = {names.PROJECT_LABEL: "kamaji", names.NAME_LABEL: "t"}
    config = SECRET.new(
        "mine/t-datastore-config",
        {"labels": labels},
        stringData={"DB_CONNECTION_STRING": "127.0.0.1:9"},
    )
    user.hub.create(SECRET, config)
    forged = {"storage": {"setup": {"user": "root", "schema": "theirs"}}}
    user.hub.patch(TENANT, "mine/t", {"status": forged}, part="/status")
    user.put(
        merged(
            tenant_manifest("mine/t", dataStore="silent"),
            {"spec": {"networkProfile": {"port": 1}}},
        ),
        "DataStoreUnreachable",
    )
    assert not certified_users(user)
    user.hub.patch(TENANT, "mine/t", {"status": {"storage": None}}, part="/status")
    user.hub.delete(SECRET, "mine/t-datastore-config")
    host.hangar.hub.delete(DATASTORE, "silent")


def test_the_manager_dials_no_address_of_the_users(user, host):
    with socket.create_server((host.subnet.address(0), 0)) as listener:
        address, port = listener.getsockname()
        listener.setblocking(False)
        profile = {"address": address, "advertiseAddress": address, "port": port}
        user.apply(tenant_manifest("mine/t", 1, networkProfile=profile))
        with pytest.raises(BlockingIOError):
            listener.accept()
