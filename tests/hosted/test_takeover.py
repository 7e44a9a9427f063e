import json

from hangar._kube import objects
from hangar._kube.blocking import BlockingClient
from hangar._kube.objects import CONFIG_MAP, DEPLOYMENT, NAMESPACE, SECRET, SERVICE, dig
from hangar._kube.verbs import Request, Unreachable

from harness import eventually, kamaji, names, tenant_manifest
from harness.names import TENANT

KEY = "old/legacy"


def has_an_account(client):
    try:
        return client.get(objects.SERVICE_ACCOUNT, "default/default")
    except Unreachable:
        return None


def with_a_scheduler_configuration(hub):
    """It names the kubeconfig by the path that Kamaji gives it."""
    configuration = {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "clientConnection": {"kubeconfig": "/etc/kubernetes/scheduler.conf"},
    }
    data = {"scheduler.json": json.dumps(configuration)}
    hub.apply(CONFIG_MAP, CONFIG_MAP.new("old/scheduling", data=data))
    return {
        "extraArgs": {"scheduler": ["--config=/scheduling/scheduler.json"]},
        "additionalVolumes": [{"name": "scheduling", "configMap": {"name": "scheduling"}}],
        "additionalVolumeMounts": {
            "scheduler": [{"name": "scheduling", "mountPath": "/scheduling"}]
        },
    }


def test_a_running_tenant_is_adopted_given_back_and_outlives_hangar(host, tmp_path):
    hangar, hub = host.hangar, host.hangar.hub
    host.install(besideKamaji="true")
    hub.apply(NAMESPACE, NAMESPACE.new("old"))
    access = kamaji.build(host, KEY, tmp_path, with_a_scheduler_configuration(hub))
    client = BlockingClient(access, "test")
    eventually(lambda: has_an_account(client))
    client.create(CONFIG_MAP, CONFIG_MAP.new("default/precious"))
    path = objects.SERVICE_ACCOUNT.path("default/default") + "/token"
    token = client.send(Request("POST", path, b"{}"))["status"]["token"]
    hook = {"name": "all.kamaji.test", "admissionReviewVersions": ["v1"], "sideEffects": "None"}
    hook["clientConfig"] = {"url": "https://127.0.0.1:9"}
    client.create(
        objects.ADMISSION_WEBHOOK,
        objects.ADMISSION_WEBHOOK.new("kamaji-write-permissions", webhooks=[hook]),
    )

    def everything():
        listed = [
            hub.list(kind, "old")["items"] for kind in (SECRET, SERVICE, objects.DISRUPTION_BUDGET)
        ]
        return (
            listed,
            hub.get(DEPLOYMENT, KEY)["spec"],
            hangar.tenant(KEY)["status"],
            host.etcd.keys("kubehangar.io"),
        )

    # A dry run, and a refusal, change nothing.
    before = everything()
    assert "Ready (Kamaji)" in hangar("list").stdout
    report = hangar("adopt", KEY, "--dry-run").stdout
    assert (
        f"its endpoint {access.server.removeprefix('https://')}" in report
        and "roll once" in report
    )
    hub.patch(TENANT, KEY, {"spec": {"networkProfile": {"address": "10.9.9.9"}}})
    assert "Its endpoint would move" in hangar("adopt", KEY, status=1).stderr
    hub.patch(TENANT, KEY, {"spec": {"networkProfile": None}})
    budget = {"selector": {"matchLabels": {names.NAME_LABEL: "legacy"}}, "minAvailable": 1}
    hub.apply(objects.DISRUPTION_BUDGET, objects.DISRUPTION_BUDGET.new("old/own", spec=budget))
    assert "old/own selects its pods" in hangar("adopt", KEY, status=1).stderr
    hub.delete(objects.DISRUPTION_BUDGET, "old/own")
    hub.apply(TENANT, tenant_manifest("old/twin"))
    hub.patch(TENANT, "old/twin", {"status": {"storage": before[2]["storage"]}}, part="/status")
    assert "shares its schema with old/twin" in hangar("adopt", KEY, status=1).stderr
    hub.delete(TENANT, "old/twin")
    assert everything() == before

    roots = {
        part: hangar.secret(f"{KEY}-{part}")
        for part in ("ca", "front-proxy-ca-certificate", "sa-certificate")
    }
    (kamajis_pod,) = host.pod_names("legacy", "old")
    hangar("adopt", KEY)
    (pod,) = host.pods("legacy", "old")
    assert pod["metadata"]["name"] != kamajis_pod and "kamajis" not in json.dumps(pod["spec"])
    assert {part: hangar.secret(f"{KEY}-{part}") for part in roots} == roots
    assert b"RSA PRIVATE KEY" in hangar.secret(f"{KEY}-api-server-certificate")["apiserver.key"]
    assert hangar.access(KEY).server == access.server
    # Kamaji's pod stops without waiting for kube-proxy to forget it.
    eventually(lambda: all(has_an_account(client) for _ in range(20)))
    assert client.get(CONFIG_MAP, "default/precious")
    assert BlockingClient(access._replace(certificate=b"", token=token), "test").send(
        Request("GET", "/api")
    )
    assert not client.get(objects.ADMISSION_WEBHOOK, "kamaji-write-permissions")
    assert client.get(objects.ENDPOINT_SLICE, "default/kubernetes")["endpoints"]

    # Given back, it is not touched, also by a manager that is no longer careful of Kamaji.
    hangar("adopt", KEY, "--undo")
    assert names.is_kamajis(hangar.tenant(KEY))
    host.install()
    hangar.put(tenant_manifest("later"))
    assert not hub.get(DEPLOYMENT, KEY) and client.get(CONFIG_MAP, "default/precious")
    assert "is Kamaji's" in hangar("start", KEY, status=1).stderr
    hangar("adopt", KEY)
    assert host.pod_names("legacy", "old") == {pod["metadata"]["name"]}

    host.uninstall()
    try:
        host.cluster.kubectl("delete", "pod", pod["metadata"]["name"], "-n", "old")
        eventually(lambda: all(has_an_account(client) for _ in range(20)))
        client.create(CONFIG_MAP, CONFIG_MAP.new("default/alone"))
        assert dig(hangar.tenant(KEY), "status.storage.setup")
    finally:
        host.install()

    schema = hangar.schema(KEY)
    hangar("delete", KEY)
    eventually(lambda: not hub.list(SECRET, "old")["items"])
    assert not host.etcd.keys(f"/{schema}/") and schema not in host.etcd.ctl("role", "list").stdout
