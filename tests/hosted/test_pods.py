"""A tenant as a Deployment. The namespace enforces the restricted Pod Security standard."""

import threading
from collections import Counter

import psutil
import pytest

from hangar._kube import objects
from hangar._kube.objects import (
    CONFIG_MAP,
    DEPLOYMENT,
    LIMIT_RANGE,
    SERVICE,
    annotations_of,
    dig,
    labels_of,
)

from harness import eventually, tenant_manifest
from harness.cluster import Cluster, deployment, service
from harness.names import TENANT
from harness.objects import is_true
from harness.writer import Writer

CONTAINERS = ["kube-apiserver", "kube-scheduler", "kube-controller-manager"]


def containers(workload):
    return dig(workload, "spec.template.spec.containers")


def test_an_upgrade_of_two_replicas_fails_no_call(host):
    hangar = host.hangar
    created = hangar("create", "two", "--kubernetes-version=1.33", "--replicas=2")
    assert "that address is a ClusterIP" in created.stderr
    two, done, outcomes = Cluster(hangar, "two"), threading.Event(), Counter()
    eventually(lambda: not two.attempt("version").returncode)

    def call():
        while not done.is_set():
            answer = two.attempt("get", "namespaces")
            outcomes[answer.stderr if answer.returncode else "passed"] += 1

    (caller := threading.Thread(target=call)).start()
    try:
        with Writer(hangar.access("two")) as writer:
            hangar("upgrade", "two", "--kubernetes-version=1.34")
            writer.wait_for_more()
    finally:
        done.set()
        caller.join()
    print(f"{outcomes} kubectl calls, {len(writer.acknowledged)} writes")
    assert list(outcomes) == ["passed"] and writer.errors == []
    assert not writer.lost(two.client)
    assert "Server Version: v1.34.3" in two.kubectl("version")


def test_the_api_server_is_reached_while_a_controller_waits_to_start_again(host):
    """As after it has lost its lease for the second time."""
    host.hangar("create", "lone", "--replicas=1")
    lone, (name,) = Cluster(host.hangar, "lone"), host.pod_names("lone")

    def backs_off():
        for process in psutil.process_iter(["name", "environ"]):
            if (process.info["name"], dig(process.info, "environ.HOSTNAME")) == (
                "kube-scheduler",
                name,
            ):
                process.kill()
        (pod,) = host.pods("lone")
        (status,) = (c for c in pod["status"]["containerStatuses"] if "scheduler" in c["name"])
        return status["restartCount"] >= 2 and "running" not in status["state"]

    eventually(backs_off)
    # The kubelet now waits 20 s. Only answers well after the pod has become unready count.
    answers = []
    eventually(
        lambda: answers.append(lone.attempt("version").returncode) or answers[-20:] == [0] * 20
    )
    (pod,) = host.pods("lone")
    assert not is_true(pod, "Ready") and pod["metadata"]["name"] == name


def test_settings_reach_the_pods_and_drift_is_repaired(host):
    hangar, hub = host.hangar, host.hangar.hub
    policy = "apiVersion: audit.k8s.io/v1\nkind: Policy\nrules: [{level: Metadata}]"
    audit = ["--audit-policy-file=/audit/policy", "--audit-log-path=-", "--anonymous-auth=false"]
    settings = {
        "additionalMetadata": {"labels": {"team": "a"}},
        "podAdditionalMetadata": {"labels": {"kamaji.clastix.io/name": "other", "tier": "b"}},
        "additionalVolumes": [{"name": "audit", "configMap": {"name": "audit"}}],
        "additionalVolumeMounts": {"apiServer": [{"name": "audit", "mountPath": "/audit"}]},
        "extraArgs": {"apiServer": audit},
        "podSecurityContext": {"runAsUser": 1234},
        "probes": {"scheduler": {"liveness": {"timeoutSeconds": 9}}},
        "resources": {"apiServer": {"requests": {"cpu": "0.1"}}},
        "topologySpreadConstraints": [
            {"maxSkew": 1, "topologyKey": "zone", "whenUnsatisfiable": "ScheduleAnyway"}
        ],
    }
    manifest = tenant_manifest("full", 1, deployment=settings, networkProfile={"port": 443})
    applied = hangar.apply(CONFIG_MAP.new("audit", data={"policy": policy}), manifest)
    assert "Warning" not in applied.stderr
    assert "audit.k8s.io/v1" in hangar("logs", "full", "apiserver", "--tail=50").stdout
    (pod,) = host.pods("full")
    assert [container["name"] for container in pod["spec"]["containers"]] == CONTAINERS
    assert objects.includes(
        labels_of(pod), {"tier": "b", "kamaji.clastix.io/component": "deployment"}
    )
    assert {dig(c, "securityContext.runAsUser") for c in pod["spec"]["containers"]} == {None}
    assert pod["spec"]["containers"][1]["livenessProbe"]["timeoutSeconds"] == 9
    eventually(
        lambda: dig(hub.get(objects.DISRUPTION_BUDGET, "default/full"), "status.currentHealthy")
    )

    # What others add to the metadata stays. The spec is ours alone.
    planned = hub.get(DEPLOYMENT, "default/full")
    drift = {"strategy": {"type": "Recreate", "rollingUpdate": None}, "paused": True}
    hub.patch(DEPLOYMENT, "default/full", {"metadata": {"annotations": {"a": "b"}}, "spec": drift})
    hub.patch(SERVICE, "default/full", {"spec": {"selector": {"more": "labels"}}})
    hub.delete(objects.DISRUPTION_BUDGET, "default/full")
    eventually(lambda: hub.get(DEPLOYMENT, "default/full")["spec"] == planned["spec"])
    eventually(lambda: len(hub.get(SERVICE, "default/full")["spec"]["selector"]) == 1)
    eventually(lambda: hub.get(objects.DISRUPTION_BUDGET, "default/full"))
    hub.patch(
        TENANT,
        "default/full",
        {"spec": {"controlPlane": {"deployment": {"additionalMetadata": None}}}},
    )
    hangar("start", "full")
    repaired = hub.get(DEPLOYMENT, "default/full")
    assert "team" not in labels_of(repaired) and annotations_of(repaired)["a"] == "b"
    assert host.pod_names("full") == {pod["metadata"]["name"]}

    host.cluster.kubectl("rollout", "restart", "deployment/full")
    host.cluster.kubectl("rollout", "status", "deployment/full")
    eventually(lambda: pod["metadata"]["name"] not in host.pod_names("full"))


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ({"tolerations": [{"kye": "a"}]}, 'unknown field "spec.template.spec.tolerations[0].kye"'),
        ({"containerSecurityContexts": {"scheduler": {"runAsUser": 0}}}, "violates PodSecurity"),
        ({"registrySettings": {"registry": "NOT a registry"}}, "cannot start in default/bad-"),
    ],
)
def test_what_the_cluster_refuses_is_named(host, settings, complaint):
    assert (
        complaint
        in host.hangar.apply(tenant_manifest("bad", 1, deployment=settings), status=1).stderr
    )


def test_requests_follow_the_measured_use_at_the_next_roll(host):
    def requests():
        pods = containers(hub.get(DEPLOYMENT, "default/sized"))
        return [one["resources"].get("requests") for one in pods]

    hangar, hub, own = host.hangar, host.hangar.hub, {"cpu": "7m"}
    hangar.apply(
        tenant_manifest("sized", 1, deployment={"resources": {"scheduler": {"requests": own}}})
    )
    first, pods = requests(), host.pod_names("sized")
    assert first == [{"cpu": "30m", "memory": "272Mi"}, own, {"cpu": "10m", "memory": "96Mi"}]
    client = eventually(lambda: (found := hangar.client("sized")).list(CONFIG_MAP) and found)
    for number in range(150):
        client.create(CONFIG_MAP, CONFIG_MAP.new(f"default/c{number}", data={"a": "x" * 10**6}))
    usage = eventually(lambda: dig(hangar.tenant("sized"), "status.usage"), 120)
    assert usage.keys() == set(CONTAINERS) and usage["kube-apiserver"]["mebibytes"] > 400
    assert requests() == first and host.pod_names("sized") == pods

    hangar("restart", "sized")
    assert requests()[0]["memory"] == f"{usage['kube-apiserver']['mebibytes']}Mi"

    limits = [{"type": "Container", "min": {"memory": "8Mi"}}]
    hub.create(LIMIT_RANGE, LIMIT_RANGE.new("default/bounds", spec={"limits": limits}))
    try:
        eventually(lambda: requests() == [None, own, None])
    finally:
        hub.delete(LIMIT_RANGE, "default/bounds")


def test_other_peoples_objects_of_that_name_are_left_alone(host):
    host.cluster.apply(service("web", {"port": 80}), deployment("web", replicas=0))
    assert (
        "Service default/web exists, and is not" in host.hangar("create", "web", status=1).stderr
    )
    host.cluster.kubectl("delete", "service/web")
    host.hangar.until("web", "NameTaken")
    eventually(lambda: "Deployment default/web exists" in host.hangar.until("web", "NameTaken"))
    host.hangar("delete", "web")
    assert containers(host.hangar.hub.get(DEPLOYMENT, "default/web"))[0]["name"] == "main"
