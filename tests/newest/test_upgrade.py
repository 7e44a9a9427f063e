import itertools

from hangar._binaries.catalog import NEWEST, RELEASES
from hangar._features.upgrade.plan import removed_between
from hangar._kube import discovery
from hangar._kube.objects import SECRET, dig
from hangar._kube.verbs import Request

from harness import eventually
from harness.cluster import Cluster, claim, deployment, fetch, mounting, service, serving
from harness.writer import Writer


def test_one_command_takes_a_tenant_and_its_node_to_the_newest_minor(fresh):
    old = Cluster.create(fresh, "old", "--kubernetes-version=1.34", "--nodes=1")
    fresh("encrypt", "old")
    old.apply(
        SECRET.new("default/word", stringData={"w": "kept"}),
        claim("data"),
        deployment("web", serving("page"), **mounting("data")),
        service("web", {"port": 80}, type="LoadBalancer"),
    )
    assert old.shell("web", "echo kept > /data/file; echo done")
    address = old.load_balancer("default/web")

    with Writer(fresh.access("old"), pause=0.02) as writer:
        said = fresh("upgrade", "old", f"--kubernetes-version={NEWEST.version[:4]}").stderr
        writer.wait_for_more()

    assert f"runs v{NEWEST.version}" in said and "Warning" not in said
    assert (writer.errors, writer.lost(old.client)) == ([], set())
    assert old.client.send(Request("GET", "/version"))["gitVersion"] == f"v{NEWEST.version}"
    assert dig(old.nodes()["old-worker"], "status.nodeInfo.kubeletVersion") == f"v{NEWEST.version}"
    assert dig(old.client.get(SECRET, "default/word"), "data.w") == "a2VwdA=="
    for name, image in (("deployment/coredns", NEWEST.coredns), ("ds/kube-proxy", NEWEST.version)):
        eventually(lambda n=name, i=image: i in old.kubectl("-nkube-system", "get", n, "-owide"))
        old.kubectl("-nkube-system", "rollout", "status", name)
    assert eventually(lambda: old.shell("web", "cat /data/file; curl -sf web")) == "kept\npage"
    assert eventually(lambda: fetch(80, address)) == "page"


def test_the_table_of_removed_apis_is_what_the_api_servers_say(fresh):
    def served(version):
        everything = "--runtime-config=api/all=true", "--feature-gates=AllAlpha=true,AllBeta=true"
        fresh("create", "t", "--fresh", f"--kubernetes-version={version}", *everything)
        listing = fresh.client("t").send(Request("GET", "/apis", accept=discovery.AGGREGATED))
        return {(kind.api_version, kind.plural) for kind, _ in discovery.served_in(listing)}

    apis = {one.version: served(one.version) for minor, one in RELEASES.items() if minor >= 33}
    for older, newer in itertools.pairwise(apis):
        assert apis[older] - apis[newer] == removed_between(older, newer).keys(), newer
