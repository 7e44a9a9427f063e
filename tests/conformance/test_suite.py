"""Kubernetes' own tests, on tenants with two local nodes."""

from harness.databases import PostgreSQL
from harness.fleet import Route
from harness.sandbox import BY_SNI

API_MACHINERY = "Conformance && sig-api-machinery"
SAMPLE = (
    "should provide DNS for the cluster",
    "should be able to create a functioning NodePort service",
    "should function for intra-pod communication: udp",
    "should be able to deny attaching pod",
    "Should be able to support the 1.17 Sample API Server",
    "should support remote command execution over websockets",
    "should ensure that all pods are removed when a namespace is deleted",
    "ServiceAccountIssuerDiscovery should support OIDC discovery",
    "should delete RS created by deployment when not orphaning",
    "should proxy through a service and a pod",
)


def test_sample(hangar, create, run):
    create()
    assert run(Route(hangar, "e2e").file, "Conformance", "|".join(SAMPLE)) == len(SAMPLE)


def test_conformance(hangar, create, run):
    create()
    assert run(Route(hangar, "e2e").file, "Conformance")


def test_api_machinery_on_postgresql(hangar, create, run):
    with PostgreSQL() as database:
        hangar("up")
        hangar.apply(database.manifest("postgres"))
        create("--datastore=postgres")
        assert run(Route(hangar, "e2e").file, API_MACHINERY)
        hangar.drop("e2e")


def test_api_machinery_by_sni(hangar, create, run):
    """The suite overrides the server, which drops tls-server-name. So it dials that name."""
    create()
    file = Route(hangar, "e2e", "sni").file
    file.write_text(file.read_text().replace("//127.0.0.1:", f"//{BY_SNI}:"))
    assert run(file, API_MACHINERY)


def test_api_machinery_by_path(hangar, create, run):
    create()
    assert run(Route(hangar, "e2e", "path").file, API_MACHINERY)


def test_network_policy(hangar, create, run):
    """These are not part of conformance. This machine's kernel may lack SCTP."""
    create()
    assert run(Route(hangar, "e2e").file, "Feature: consistsOf NetworkPolicy")
