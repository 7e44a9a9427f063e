"""What a tenant does, whichever runtime runs it."""

import json
import re
from types import SimpleNamespace

import pytest
import yaml

from hangar._kube import kubeconfig, objects
from hangar._kube.blocking import BlockingClient
from hangar._kube.objects import CONFIG_MAP, NAMESPACE, SECRET, dig
from hangar._kube.verbs import ApiError, Request

from harness import eventually, names, tenant_manifest
from harness.cluster import Cluster
from harness.etcd import ExternalEtcd
from harness.hosting import PROXY, PodEtcd
from harness.names import KUBECONFIG_GENERATOR, TENANT
from harness.objects import condition_of


@pytest.fixture(scope="module", params=["processes", "kubernetes"])
def site(request, cluster, tmp_path_factory):
    if request.param == "processes":
        hangar = cluster.home
        first = ExternalEtcd(hangar, tmp_path_factory.mktemp("first"))
        second, third = (
            ExternalEtcd(hangar, tmp_path_factory.mktemp("more"), ca=first.ca) for _ in "23"
        )

        def replicas():
            found = hangar.processes().items()
            return {pid for role, (pid, *_) in found if re.search(r"\.demo/.*apiserver", role)}
    else:
        hangar, first = cluster.hangar, PodEtcd(cluster, "first", "10.96.0.51")
        second, third = (PodEtcd(cluster, f"more{n}", f"10.96.0.5{n}", first.ca) for n in "23")

        def replicas():
            return cluster.pod_names("demo")

    for etcd in (first, second, third):
        etcd.start()
        etcd.enable_auth()
    storage = {
        "dataStore": "first",
        "dataStoreSchema": "its_schema",
        "dataStoreUsername": "its_user",
    }
    hangar.apply(
        first.manifest("first"), second.manifest("second"), tenant_manifest("demo", 1, **storage)
    )
    yield SimpleNamespace(
        hangar=hangar, first=first, second=second, third=third, replicas=replicas
    )
    hangar("delete", "demo", "--purge")
    hangar.hub_kubectl("delete", "secrets", "-l", f"{names.NAME_LABEL}=demo")
    for name in ("first", "second"):
        hangar.hub.delete(names.DATASTORE, name)
    if request.param == "processes":
        for etcd in (first, second, third):
            etcd.stop()


@pytest.fixture
def hangar(site):
    return site.hangar


def change(hangar, status=0, **spec):
    hangar.hub.patch(TENANT, "default/demo", {"spec": spec})
    return hangar("start", "demo", status=status)


def annotate(hangar, kind, key, name, value):
    hangar.hub.patch(kind, key, {"metadata": {"annotations": {name: value}}})


def test_it_is_a_whole_cluster_in_its_own_schema(hangar, site):
    tenant = hangar.client("demo")
    assert tenant.get(objects.SERVICE_ACCOUNT, "default/default")
    tenant.create(NAMESPACE, NAMESPACE.new("brief"))
    tenant.create(CONFIG_MAP, CONFIG_MAP.new("brief/note"))
    assert "/its_schema/configmaps/brief/note" in site.first.keys("/its_schema/")
    assert "its_user" in site.first.ctl("user", "list").stdout
    tenant.delete(NAMESPACE, "brief")
    eventually(lambda: not tenant.get(NAMESPACE, "brief"))


def test_cluster_api_finds_what_it_reads(hangar):
    status = hangar.tenant("demo")["status"]
    assert status["kubernetesResources"]["version"] == {"status": "Ready", "version": "v1.34.3"}
    counts = dict.fromkeys(
        ("replicas", "readyReplicas", "availableReplicas", "updatedReplicas"), 1
    )
    selector = {"selector": "kamaji.clastix.io/name=demo"}
    assert objects.includes(status["kubernetesResources"]["deployment"], counts | selector)
    admin = hangar.secret(status["kubeconfig"]["admin"]["secretName"])
    assert set(admin) == {"admin.conf", "admin.svc", "super-admin.conf", "super-admin.svc"}
    access = kubeconfig.parse(admin["admin.conf"], "admin.conf")
    assert access.server == f"https://{status['controlPlaneEndpoint']}"
    ca = hangar.secret(status["certificates"]["ca"]["secretName"])
    assert ca["ca.crt"] == ca["tls.crt"] == access.ca and ca["ca.key"] == ca["tls.key"]


def test_commands(hangar):
    assert re.search(r"demo +v1.34.3 +Ready +1/1 .* first", hangar("list").stdout)
    assert "its_schema" in hangar("describe", "demo").stdout
    assert "Serving securely" in hangar("logs", "demo", "apiserver").stdout
    assert len(hangar("logs", "demo", "--tail=1").stdout.splitlines()) == 3
    assert "kube-public" in hangar("kubectl", "demo", "--", "get", "namespaces").stdout
    assert "not found" in hangar("kubectl", "demo", "--", "get", "pod/none", status=1).stderr
    endpoint = hangar.tenant("demo")["status"]["controlPlaneEndpoint"]
    assert hangar("join-command", "demo").stdout.startswith(f"kubeadm join {endpoint} --token")


def test_a_reset_takes_it_back_while_it_runs(hangar, site):
    tenant, replicas = hangar.client("demo"), site.replicas()
    uid = tenant.create(CONFIG_MAP, CONFIG_MAP.new("default/before"))["metadata"]["uid"]
    hangar("checkpoint", "demo", "start")
    tenant.delete(CONFIG_MAP, "default/before")
    tenant.create(NAMESPACE, NAMESPACE.new("after"))
    assert "configmap/before" in hangar("history", "demo", "--since=start").stdout
    hangar("reset", "demo")
    assert dig(tenant.get(CONFIG_MAP, "default/before"), "metadata.uid") == uid
    assert not tenant.get(NAMESPACE, "after") and site.replicas() == replicas
    hangar("checkpoint", "demo", "start", "--delete")


def test_data_and_endpoint_outlast_a_stop(hangar, site):
    tenant = hangar.client("demo")
    tenant.create(CONFIG_MAP, CONFIG_MAP.new("default/kept"))
    hangar("stop", "demo")
    assert not site.replicas()
    assert dig(hangar.tenant("demo"), "status.kubernetesResources.version.status") == "Sleeping"
    hangar("scale", "demo", "--replicas=2")
    assert len(site.replicas()) == 2
    assert "kept" in eventually(lambda: Cluster(hangar, "demo").attempt("get", "cm").stdout)
    assert hangar.client("demo").server == tenant.server
    hangar("scale", "demo", "--replicas=1")


def test_it_is_undeleted_with_its_data_its_keys_and_its_endpoint(hangar, site):
    access = hangar.access("demo")
    hangar.hub_kubectl("delete", "tenantcontrolplane", "demo", "--cascade=foreground")
    assert not site.replicas() and not hangar.secret("demo-ca")
    hangar("undelete", "demo")
    eventually(lambda: Cluster(hangar, "demo").attempt("get", "cm").stdout)
    assert BlockingClient(access, "test").get(CONFIG_MAP, "default/kept")


def test_a_changed_secret_rolls_it_once(hangar, site):
    seen, secret = site.replicas(), "demo-api-server-certificate"
    old = hangar.secret(secret)
    annotate(hangar, SECRET, f"default/{secret}", names.ROTATE_ANNOTATION, "")

    def rolled():
        seen.update(now := site.replicas())
        return (
            len(seen) > len(now) == 1
            and condition_of(hangar.tenant("demo"), "Ready")["status"] == "True"
        )

    eventually(rolled)
    assert len(seen) == 2 and hangar.secret(secret) != old
    assert condition_of(hangar.tenant("demo"), "UpToDate")["status"] == "True"


def test_a_bad_flag_is_named_while_the_old_replica_serves(hangar, site):
    def with_flags(flags, status):
        deployment = {"extraArgs": {"scheduler": flags}}
        return change(hangar, status, controlPlane={"deployment": deployment})

    before = site.replicas()
    assert "unknown flag: --$(HOME)" in with_flags(["--$(HOME)"], 1).stderr
    assert hangar.client("demo").get(NAMESPACE, "default")
    with_flags(None, 0)
    assert site.replicas() == before


def test_kubelet_patches_reach_what_nodes_read(hangar):
    patches = [{"op": "replace", "path": "/maxPods", "value": 42}]
    change(hangar, kubernetes={"kubelet": {"configurationJSONPatches": patches}})
    published = hangar.client("demo").get(CONFIG_MAP, "kube-system/kubelet-config")
    assert yaml.safe_load(published["data"]["kubelet"])["maxPods"] == 42


def test_write_permissions(hangar):
    demo = Cluster(hangar, "demo")
    demo.kubectl("create", "deployment", "web", "--image=none", "-n", "kube-system")
    demo.kubectl("create", "namespace", "doomed")
    demo.kubectl("run", "pod", "--image=none")
    eviction = json.dumps(
        {
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": "pod"},
            "deleteOptions": {"dryRun": ["All"]},
        }
    )
    attempts = {
        "create": "create configmap new -n kube-system --dry-run=server",
        "update": "label namespace default a=b --dry-run=server",
        "scale": "scale deployment web --replicas=2 -n kube-system --dry-run=server",
        "status": "patch deploy web -n kube-system --subresource=status --dry-run=server -p {}",
        "delete": "delete deployment web -n kube-system --dry-run=server",
        "evict": "create --raw /api/v1/namespaces/default/pods/pod/eviction -f -",
        "token": "create token default",
        "ask": "auth can-i get pods",
    }

    def refused():
        answers = {
            name: demo.attempt(*words.split(), input=eviction) for name, words in attempts.items()
        }
        assert all("writePermissions" in a.stderr for a in answers.values() if a.returncode), (
            answers
        )
        return {name for name, answer in answers.items() if answer.returncode}

    change(hangar, writePermissions={"blockDeletion": True})
    eventually(lambda: refused() == {"delete", "evict"})
    change(
        hangar,
        writePermissions={"blockDeletion": None, "blockCreation": True, "blockUpdate": True},
    )
    eventually(lambda: refused() == {"create", "update", "scale", "status"})
    assert (
        dig(hangar.tenant("demo"), "status.kubernetesResources.version.status") == "WriteLimited"
    )

    # The control plane still starts, and a deletion still finishes.
    hangar("stop", "demo")
    hangar("start", "demo")
    eventually(lambda: not demo.attempt("get", "namespaces").returncode)
    demo.kubectl("delete", "namespace", "doomed")
    demo.kubectl("delete", "validatingadmissionpolicybindings", "--all")
    eventually(lambda: demo.kubectl("get", "validatingadmissionpolicybindings", "-o", "name"), 20)
    change(hangar, writePermissions=None)
    eventually(lambda: not refused())


def test_pausing_holds_back_changes(hangar, site):
    before = site.replicas()
    annotate(hangar, TENANT, "default/demo", names.PAUSE_ANNOTATION, "")
    assert "is paused" in hangar("stop", "demo", status=1).stderr
    eventually(lambda: condition_of(hangar.tenant("demo"), "Paused"))
    assert site.replicas() == before
    annotate(hangar, TENANT, "default/demo", names.PAUSE_ANNOTATION, None)
    hangar.until("demo", "Stopped")
    hangar("start", "demo")
    assert not condition_of(hangar.tenant("demo"), "Paused")


def test_a_generator_gives_selected_tenants_a_kubeconfig(hangar):
    spec = {
        "user": {"fromDefinition": "metadata.name"},
        "groups": [{"stringValue": "readers"}],
        "controlPlaneEndpointFrom": "admin.conf",
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "default"}},
        "tenantControlPlaneSelector": {
            "matchExpressions": [{"key": "team", "operator": "Exists"}]
        },
    }
    hangar.apply(KUBECONFIG_GENERATOR.new("reader", spec=spec))
    assert not hangar.secret("demo-reader")
    hangar.hub.patch(TENANT, "default/demo", {"metadata": {"labels": {"team": "a"}}})
    access = kubeconfig.parse(eventually(lambda: hangar.secret("demo-reader"))["value"], "it")
    reader = BlockingClient(access, "test")
    review = json.dumps({"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"})
    path = "/apis/authentication.k8s.io/v1/selfsubjectreviews"
    who = reader.send(Request("POST", path, review.encode()))["status"]["userInfo"]
    assert (who["username"], who["groups"]) == ("demo", ["readers", "system:authenticated"])
    with pytest.raises(ApiError, match="forbidden"):
        reader.list(SECRET)

    ca = hangar.secret("demo-ca")
    assert (
        "is not this generator's"
        in hangar.apply(KUBECONFIG_GENERATOR.new("ca", spec=spec), status=1).stderr
    )
    status = hangar.hub.get(KUBECONFIG_GENERATOR, "ca")["status"]
    assert (status["resources"], status["availableResources"], len(status["errors"])) == (1, 0, 1)
    for name in ("ca", "reader"):
        hangar.hub.delete(KUBECONFIG_GENERATOR, name)
    eventually(lambda: not hangar.secret("demo-reader"))
    assert hangar.secret("demo-ca") == ca


def test_konnectivity_comes_changes_and_goes(hangar):
    def agents():
        kinds = (objects.DAEMON_SET, objects.DEPLOYMENT)
        return [
            k.name for k in kinds if hangar.client("demo").get(k, "kube-system/konnectivity-agent")
        ]

    change(hangar, addons={"konnectivity": {"server": PROXY | {"port": 8132}}})
    assert agents() == ["DaemonSet"]
    status = hangar.tenant("demo")["status"]["addons"]["konnectivity"]
    assert set(hangar.secret(status["certificate"]["secretName"])) == {"tls.crt", "tls.key"}
    assert hangar.hub.get(CONFIG_MAP, f"default/{status['configMap']['name']}")
    change(hangar, addons={"konnectivity": {"agent": {"mode": "Deployment", "replicas": 2}}})
    assert agents() == ["Deployment"]
    change(hangar, addons={"konnectivity": None})
    assert agents() == [] and not hangar.secret("demo-konnectivity-kubeconfig")
    assert hangar.tenant("demo")["status"]["addons"]["konnectivity"] == {"enabled": False}


@pytest.mark.parametrize("with_status", [False, True])
def test_restored_by_a_backup_tool_it_has_its_ca_and_data(hangar, with_status):
    def as_restored(resource):
        metadata = {f: resource["metadata"].get(f, {}) for f in ("name", "namespace", "labels")}
        return resource | {"metadata": metadata}

    hub, ca, tenant = hangar.hub, hangar.secret("demo-ca"), hangar.tenant("demo")
    secrets = hub.list(SECRET, "default", labelSelector=f"{names.NAME_LABEL}=demo")["items"]
    annotate(hangar, TENANT, "default/demo", names.PAUSE_ANNOTATION, "")
    eventually(lambda: condition_of(hangar.tenant("demo"), "Paused"))
    hub.patch(TENANT, "default/demo", {"metadata": {"finalizers": None}})
    hangar.drop("demo")
    for secret in secrets:
        hub.delete(SECRET, key := objects.key_of(secret))
        eventually(lambda key=key: not hub.get(SECRET, key))
        hub.create(SECRET, as_restored(secret))
    restored = as_restored(tenant)
    restored["metadata"]["annotations"] = {names.PAUSE_ANNOTATION: ""}
    hub.create(TENANT, restored)
    if with_status:
        hub.patch(TENANT, "default/demo", {"status": tenant["status"]}, part="/status")
    annotate(hangar, TENANT, "default/demo", names.PAUSE_ANNOTATION, None)
    eventually(lambda: objects.owners_of(hub.get(SECRET, "default/demo-datastore-certificate")))
    hangar.until("demo", "Ready")
    assert "kept" in eventually(lambda: Cluster(hangar, "demo").attempt("get", "cm").stdout)
    assert hangar.secret("demo-ca") == ca


def test_events_go_to_another_datastore_and_deletion_erases_both(hangar, site):
    def keep_events_in(name, status=0):
        return change(
            hangar, status, dataStoreOverrides=[{"resource": "/events", "dataStore": name}]
        )

    assert "has another CA" in keep_events_in("default", 1).stderr
    keep_events_in("second")
    hangar.client("demo").create(
        objects.EVENT, objects.EVENT.new("default/here", involvedObject={"namespace": "default"})
    )
    key = "/its_schema/events/default/here"
    assert site.second.keys(key) and not site.first.keys(key)
    assert hangar.datastore("second")["status"]["usedBy"] == ["default/demo"]

    hangar.hub.patch(names.DATASTORE, "second", {"spec": {"endpoints": [site.third.endpoint]}})
    assert "DataStore second has no record" in hangar.until("demo", "DataMissing")
    hangar.hub.patch(names.DATASTORE, "second", {"spec": {"endpoints": [site.second.endpoint]}})
    hangar.until("demo", "Ready")

    # Its certificate would open both, so the user's name is taken in both.
    rival = tenant_manifest("rival", dataStore="first", dataStoreUsername="backup")
    site.second.ctl("user", "add", "backup", "--no-password")
    assert "a DataStore with the same CA" in hangar.apply(rival, status=1).stderr
    hangar("delete", "rival")

    hangar("delete", "demo", "--purge")
    assert not site.replicas() and not hangar.secret("demo-admin-kubeconfig")
    for etcd in (site.first, site.second):
        assert not etcd.keys("/its_schema/") and "its_user" not in etcd.ctl("user", "list").stdout
