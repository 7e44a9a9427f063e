import pytest

from hangar._kube.objects import NODE
from hangar._kube.verbs import ApiError

from harness import eventually
from harness.cluster import Cluster, deployment, service, serving
from harness.objects import is_true

ASK = """d=/var/run/secrets/kubernetes.io/serviceaccount
curl -sf --cacert {ca} -H "Authorization: Bearer $(cat $d/token)" https://kubernetes.default/api"""


@pytest.mark.tools("metrics-server")
def test_nodes_and_pods_work_on_through_a_ca_rotation(hangar):
    old = Cluster.create(hangar, "turning", "--nodes=1", "--addon=metrics-server")
    old.apply(deployment("early"))
    kept = "cat /var/run/secrets/kubernetes.io/serviceaccount/ca.crt > /old.crt"
    assert old.shell("early", kept) == ""
    boots, (pod,) = old.boots(), old.running("early")

    assert "Node" not in hangar("rotate", "turning", "ca").stdout
    hangar("rotate", "turning", "ca", "--finish")
    with pytest.raises(ApiError, match=r"Unauthorized|anonymous"):
        old.client.list(NODE)

    cluster = Cluster(hangar, "turning")
    for ca in ("$d/ca.crt", "/old.crt"):
        eventually(
            lambda ca=ca: "APIVersions" in (cluster.shell("early", ASK.format(ca=ca)) or "")
        )
    # For this the kubelet, kube-proxy and CoreDNS must all hear from the API server.
    cluster.apply(deployment("late", serving("hello")), service("late", {"port": 80}))
    get = "curl -sf -m 2 http://late.default.svc.cluster.local"
    eventually(lambda: cluster.shell("early", get) == "hello", 180)
    assert all(is_true(node, "Ready") for node in cluster.nodes().values())
    assert cluster.boots() == boots
    assert (
        cluster.running("early")[0]["status"]["containerStatuses"]
        == pod["status"]["containerStatuses"]
    )

    hangar("scale", "turning", "--nodes=2")
    eventually(lambda: cluster.attempt("top", "nodes").stdout.count("Mi") == 2, 180)
    hangar("delete", "turning")
