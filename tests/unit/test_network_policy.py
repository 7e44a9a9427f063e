import pytest

from hangar._features.encryption.plan import destinations
from hangar._kube.models import Service
from hangar._runtime.kubernetes.network_policy import rule_for, service_named_by
from hangar._support.address import Address


@pytest.mark.parametrize(
    ("host", "service"),
    [
        ("db", "team/db"),
        ("db.storage", "storage/db"),
        ("db.storage.svc", "storage/db"),
        ("db.storage.svc.cluster.local.", "storage/db"),
        ("db-0.db.storage.svc.cluster.local", "storage/db"),
        ("db.abc.eu-west-1.rds.example", None),
        ("10.0.0.1", None),
        ("fd00::1", None),
        ("", None),
    ],
)
def test_a_name_in_the_cluster_stands_for_a_service(host, service):
    assert service_named_by(host, "team") == service


@pytest.mark.parametrize(("cluster_ip", "port"), [("10.96.0.9", "sql"), ("None", 5432)])
def test_a_service_is_allowed_by_its_pods_and_their_port(cluster_ip, port):
    spec = {
        "selector": {"app": "db"},
        "clusterIP": cluster_ip,
        "ports": [{"port": 5432, "targetPort": "sql"}],
    }
    service = Service.parse({"metadata": {"namespace": "storage"}, "spec": spec})
    rule = rule_for(Address("db.storage", 5432), service)
    assert rule["ports"] == [{"protocol": "TCP", "port": port}]
    assert [peer["podSelector"] for peer in rule["to"]] == [{"matchLabels": {"app": "db"}}]


@pytest.mark.parametrize(
    ("address", "port"), [("https://vault.kms", 443), ("https://vault.kms:8200/", 8200)]
)
def test_vault_is_allowed_at_its_address(address, port):
    assert destinations({"vault": {"address": address, "key": "k"}}) == [("vault.kms", port)]
