"""Clusters with the same ranges, and what is left when they have gone."""

import base64
import signal

import pytest

from hangar._kube.objects import dig
from hangar._pki.certificates import Authority, Identity

from harness import eventually, sandbox
from harness.cluster import Cluster, helpers, pod, service
from harness.names import NODE_SET

CLUSTER_IP = "10.96.7.7"
REFUSE = r"""
while read -r header && [ ${#header} -gt 1 ]; do :; done
uid=$(head -c 200 | sed 's/.*"request":{"uid":"\([^"]*\)".*/\1/')
body='{"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response":
  {"uid": "'$uid'", "allowed": false, "status": {"message": "refused in '$CLUSTER'"}}}'
echo -e "HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: ${#body}\r\n\r"
echo -n "$body"
cat > /dev/null
"""


def install_webhook(cluster, authority):
    pair = authority.issue(Identity("hook", hosts=frozenset(["hook.default.svc"])))
    env = {
        "CLUSTER": cluster.name,
        "PEM": (pair.certificate + pair.key).decode(),
        "SCRIPT": REFUSE,
    }
    script = (
        'echo "$PEM" > /pem; echo "$SCRIPT" > /script; '
        "exec socat OPENSSL-LISTEN:443,cert=/pem,verify=0,fork 'EXEC:sh /script'"
    )
    variables = [
        {"name": name, "value": value.replace("$(", "$$(")} for name, value in env.items()
    ]
    cluster.apply(
        pod("hook", script, container={"env": variables}),
        service("hook", {"port": 443}, clusterIP=CLUSTER_IP),
    )
    hook = {
        "name": "hook.hangar.test",
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "rules": [
            {
                "apiGroups": [""],
                "apiVersions": ["v1"],
                "operations": ["CREATE"],
                "resources": ["resourcequotas"],
            }
        ],
        "clientConfig": {
            "service": {"namespace": "default", "name": "hook"},
            "caBundle": base64.b64encode(authority.pair.certificate).decode(),
        },
    }
    kind = {
        "apiVersion": "admissionregistration.k8s.io/v1",
        "kind": "ValidatingWebhookConfiguration",
    }
    cluster.apply(kind | {"metadata": {"name": "hook"}, "webhooks": [hook]})


def verdict(cluster):
    return cluster.attempt("create", "quota", "any", "--dry-run=server").stderr


def test_each_cluster_calls_its_own_webhook_and_nothing_is_left(hangar):
    # With the usual subnet in use, and with the bridges' traffic passing the host's rules.
    sandbox.run("ip", "route", "add", "10.213.0.0/23", "dev", "uplink")
    before = sandbox.host_state()
    creating = [hangar.start("create", name, "--nodes=1") for name in ("left", "right")]
    assert [(process.communicate(), process.returncode)[1] for process in creating] == [0, 0]
    clusters = [Cluster.create(hangar, name) for name in ("left", "right")]
    assert {c.node_set()["status"]["subnet"] for c in clusters} == {
        "10.213.2.0/24",
        "10.213.3.0/24",
    }
    assert sandbox.host_state() != before

    authority = Authority.create("hooks")  # One CA, so that only the network tells them apart.
    for cluster in clusters:
        install_webhook(cluster, authority)
    assert len({cluster.running("hook")[0]["status"]["podIP"] for cluster in clusters}) == 1
    for cluster in clusters:
        eventually(lambda cluster=cluster: "refused in" in verdict(cluster))
        assert f"refused in {cluster.name}" in verdict(cluster)

    hangar("delete", "left", "--purge")
    assert "refused in right" in verdict(clusters[1])
    assert clusters[1].shell("hook", f"nc {sandbox.OUTSIDE_NAME} 7 < /dev/null") == sandbox.UPLINK
    hangar("delete", "right", "--purge")
    assert sandbox.host_state() == before
    eventually(lambda: not helpers(hangar), 5)
    sandbox.run("ip", "route", "delete", "10.213.0.0/23")


def has_a_node_set(hangar):
    return hangar.hub.get(NODE_SET, "default/half")


def has_a_link(hangar):
    return "hangar-" in sandbox.run("ip", "link")


def has_a_pod_range(hangar):
    return any("podCIDRs" in node for node in dig(has_a_node_set(hangar), "status.nodes", []))


@pytest.mark.parametrize("far_enough", [has_a_node_set, has_a_link, has_a_pod_range])
def test_an_interrupted_create_can_be_deleted(hangar, far_enough):
    hangar("up")
    before = sandbox.host_state()
    creating = hangar.start("create", "half", "--nodes=2", "--port=8080:30080")
    eventually(lambda: far_enough(hangar))
    creating.send_signal(signal.SIGKILL)
    creating.communicate()
    for helper in helpers(hangar):
        helper.kill()
    hangar("delete", "half", "--purge")
    assert sandbox.host_state() == before
    assert not has_a_node_set(hangar)
