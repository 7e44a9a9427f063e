import subprocess
from pathlib import Path

import pytest
import yaml

from hangar import __version__
from hangar._binaries.catalog import CURRENT_ETCD
from hangar._cli.manager import manager
from hangar._features.etcd.resource.cluster import EtcdClusterSpec
from hangar._manager import manifests

CHART = Path(__file__).parents[2] / "chart"


@pytest.fixture
def render(shared_home):
    def render(*values, part=""):
        command = [shared_home.tool("helm"), "template", CHART, "--namespace=hangar-system"]
        done = subprocess.run([*command, *(f"--set={v}" for v in values)], capture_output=True)
        assert done.returncode == 0, done.stderr
        documents = yaml.safe_load_all(done.stdout)
        return {one["kind"]: one for one in documents if part in one["metadata"]["name"]}

    return render


def test_it_is_of_this_release_and_has_the_rights_that_manifests_prints(render):
    chart = yaml.safe_load((CHART / "Chart.yaml").read_text())
    assert chart["version"] == chart["appVersion"] == __version__
    rendered = render()
    for printed in manifests.rbac()[1:]:
        assert printed | rendered[printed["kind"]] | {"metadata": 0} == printed | {"metadata": 0}


def flags_of(rendered):
    (container,) = rendered["Deployment"]["spec"]["template"]["spec"]["containers"]
    return manager.make_context("manager", container["args"][1:]).params


def test_values_become_flags_that_the_manager_takes(render):
    values = "besideKamaji=true", "defaultDatastore=7", "extraArgs={--leader-elect=false}"
    given = flags_of(render(*values, "etcd.clusterIssuers={a,b}"))
    wanted = {"beside_kamaji": True, "datastore": "7", "leader_elect": False}
    assert given == given | wanted | {"cluster_issuer": ("a", "b"), "datastore_etcd": None}


def test_control_planes_get_network_policies_with_the_administrators_rules(render):
    assert flags_of(render())["network_policies"]
    given = flags_of(render("networkPolicy.extraEgress[0].ports[0].port=8443"))
    assert given["extra_egress"] == ({"ports": [{"port": 8443}]},)


def test_the_default_datastore_is_a_current_etcd(render):
    own = "etcd.datastore.spec.snapshots.destination.pvc.claimName=own"
    spec = EtcdClusterSpec.parse(flags_of(render(own))["datastore_etcd"])
    assert (spec.version, spec.replicas) == (CURRENT_ETCD, 3)


def test_the_etcd_operator_alone_has_no_rights_over_tenants(render):
    rendered = render("tenants=false")
    assert flags_of(rendered)["datastore_etcd"] is None
    granted = {name for rule in rendered["ClusterRole"]["rules"] for name in rule["resources"]}
    assert "etcdclusters" in granted and not granted & {"tenantcontrolplanes", "deployments"}


def test_monitoring_selects_the_manager(render):
    rendered = render("serviceMonitor.enabled=true", "alerts.enabled=true", "alerts.labels.a=b")
    monitor, service = rendered["ServiceMonitor"]["spec"], rendered["Service"]
    assert monitor["selector"]["matchLabels"] == service["metadata"]["labels"]
    assert monitor["endpoints"][0]["port"] == service["spec"]["ports"][0]["name"]
    assert rendered["PrometheusRule"]["metadata"]["labels"]["a"] == "b"
    rules = rendered["PrometheusRule"]["spec"]["groups"][0]["rules"]
    assert rules == yaml.safe_load((CHART / "alerts.yaml").read_text())["groups"][0]["rules"]


def test_the_gateway_reads_no_secret_but_its_own(render):
    values = "gateway.enabled=true", "gateway.replicas=3", "gateway.service.port=6443"
    assert flags_of(render(*values, part="manager"))["gateway_address"] == (
        "hangar-gateway.hangar-system.svc",
        6443,
    )
    gateway = render(*values, part="gateway")
    assert gateway["Deployment"]["spec"]["replicas"] == 3 and not render(part="gateway")
    rules = gateway["Role"]["rules"] + gateway["ClusterRole"]["rules"]
    assert [r.get("resourceNames") for r in rules if "secrets" in r["resources"]] == [
        ["hangar-gateway"]
    ]
