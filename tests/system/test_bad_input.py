"""Each ends with its cause, and with status 1 or 2: never 3, the time-out."""

import json
from contextlib import closing

import pytest

from hangar._kube.objects import CONFIG_MAP, SECRET, encode_data
from hangar._support import ports
from hangar._support.address import Address

from harness import tenant_manifest
from harness.home import Hangar
from harness.names import DATASTORE, TENANT


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ("create Bad_Name", "cannot name a tenant"),
        ("create ../up", "cannot name a tenant"),
        ("create x --kubernetes-version 1.99", "1.33.4, 1.34.0, 1.34.3"),
        ("create x --kubernetes-version 1.34.99", "1.33.4, 1.34.0, 1.34.3"),
        ("create x --kubernetes-version 1.20", "needs 1.29 or newer"),
        ("create x --kubernetes-version newest", "is no version of Kubernetes"),
        ("create x --datastore none", "Choose from default"),
        ("create x --feature-gates Foo", "Name=true"),
        ("create x --timeout soon", "not a duration"),
        ("create demo --fresh --replicas 17", "at most 16"),
        ("create x --nodes 33", "0<=x<=32"),
        ("create x --port 80", "is not like 8080:30080"),
        ("create x --port 80:70000", "is not like 8080:30080"),
        ("create x --port 8080:80", "Add --nodes 1"),
        ("create x --registry far.test:5000", "is not like localhost:5001"),
        ("create x --config none.yaml", "Cannot read none.yaml"),
        ("scale demo", "Give --replicas, --nodes"),
        ("load demo none.tar", "has no nodes"),
        ("up --hub elsewhere", "only with the embedded hub"),
        ("start none", "no tenant none"),
        ("logs demo kubelet", "Choose from kube-apiserver"),
        ("apply -f none.yaml", "Cannot read none.yaml"),
        ("upgrade demo --kubernetes-version 1.33.4", "cannot go back a minor"),
        ("upgrade demo --kubernetes-version 1.36.99", "1.36.99 is not available"),
    ],
)
def test_bad_arguments(hangar, arguments, complaint):
    assert complaint in hangar(*arguments.split(), status=2).stderr
    assert len(hangar.hub.list(TENANT)["items"]) == 1


@pytest.mark.parametrize(
    ("damage", "complaint"),
    [
        (('"kubelet"', '"kublet"'), "kublet"),
        (('"replicas": 0', '"replicas": "two"'), "replicas"),
        (('"ClusterIP"', '"Cluster"'), "serviceType"),
        (('"broken"', '"9lives"'), "start with a letter"),
        (("TenantControlPlane", "TenantPlane"), "no kind TenantPlane"),
        (('"default"', '"nowhere"'), '"nowhere" not found'),
        (("}}", "}"), "line"),
    ],
)
def test_a_malformed_manifest_applies_nothing(hangar, damage, complaint):
    broken = json.dumps(tenant_manifest("broken")).replace(*damage)
    text = f"{json.dumps(CONFIG_MAP.new('default/bystander'))}\n---\n{broken}\n"
    assert complaint in hangar("apply", "-f", "-", input=text, status=2).stderr
    assert not hangar.hub.get(CONFIG_MAP, "default/bystander")


def test_an_unknown_version_from_kubectl_lists_those_available(hangar):
    manifest = tenant_manifest("future", 1, kubernetes={"version": "v1.99.0", "kubelet": {}})
    assert "1.34.3" in hangar.put(manifest, "UnknownVersion")


def test_a_missing_secret_is_named_and_creating_it_is_enough(external, hangar):
    datastore = external.manifest("external")
    reference = {"name": "etcd-root", "namespace": "default", "keyPath": "tls.key"}
    client = datastore["spec"]["tlsConfig"]["clientCertificate"]
    client["privateKey"] = {"secretReference": reference}
    tenant = tenant_manifest("patient", dataStore="external")
    failure = hangar.apply(tenant, datastore, status=1).stderr
    assert "Tenant patient: DataStore external refers to Secret default/etcd-root" in failure

    secret = SECRET.new("default/etcd-root", data=encode_data({"tls.key": external.root.key}))
    hangar.apply(tenant, datastore, secret)


def test_broken_tenants_say_why_and_delay_no_other(external, hangar):
    refusing = f"127.0.0.1:{ports.allocate(())}"
    with closing(ports.bind(Address("127.0.0.1", 0))) as silent:
        port = silent.getsockname()[1]
        hangar.hub.apply(DATASTORE, external.manifest("external", [refusing]))
        hangar.hub.apply(DATASTORE, external.manifest("silent", [f"127.0.0.1:{port}"]))
        broken = [
            tenant_manifest("hanging", 1, dataStore="silent"),
            tenant_manifest("refused", 1, dataStore="external"),
            tenant_manifest("squeezed", 1, networkProfile={"address": "127.0.0.1", "port": port}),
            tenant_manifest("crashing", 1, deployment={"extraArgs": {"apiServer": ["--bogus=1"]}}),
        ]
        failure = hangar.apply(*broken, tenant_manifest("healthy"), status=1).stderr
    assert "healthy is stopped" in failure
    assert f"does not answer at 127.0.0.1:{port}: no answer in time" in failure
    assert f"does not answer at {refusing}: the connection was refused" in failure
    assert f"Cannot listen on 127.0.0.1:{port}: address already in use" in failure
    assert "kube-apiserver keeps exiting: Error: unknown flag: --bogus" in failure
    hangar.hub.delete(DATASTORE, "silent")


def test_a_bad_flag_leaves_the_old_replica_serving(hangar):
    processes = hangar.processes()
    arguments = {"apiServer": ["--audit-policy-file=/no/such/file"]}

    def set_arguments(value):
        changes = {"spec": {"controlPlane": {"deployment": {"extraArgs": value}}}}
        hangar.hub.patch(TENANT, "default/demo", changes)

    set_arguments(arguments)
    assert "/no/such/file" in hangar.until("demo", "ComponentFailing")
    assert hangar.client("demo").list(CONFIG_MAP)["items"]
    set_arguments(None)
    hangar.until("demo", "Ready")
    assert hangar.processes() == processes


def test_running_out_of_time_has_status_3(hangar):
    stderr = hangar("create", "hurried", "--timeout=1ms", status=3).stderr
    assert "Tenant hurried is not done" in stderr


def test_a_directory_that_is_not_a_home_is_left_alone(tmp_path):
    hangar = Hangar(tmp_path)
    (hangar.home / "logs").mkdir(parents=True)
    for command in (["up"], ["down", "--purge"]):
        assert "is not empty" in hangar(*command, status=2).stderr
    assert [path.name for path in hangar.home.iterdir()] == ["logs"]
    (hangar.home / "home.json").write_text('{"format": 2}')
    assert "newer Hangar" in hangar("up", status=1).stderr
