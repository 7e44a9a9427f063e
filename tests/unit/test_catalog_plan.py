import codecs
import random

import pytest

from hangar._api.tenant import Tenant
from hangar._features.catalog import plan as catalog
from hangar._features.catalog.plan import Entry
from hangar._features.catalog.resource import CatalogEntry, CatalogEntrySpec
from hangar._features.nodes.resource import NodeSet, NodeSetSpec
from hangar._features.sleep.plan import idle_policy
from hangar._kube.model import ObjectMeta

from harness import names, tenant_manifest

MANIFESTS = """\
# The Deployment needs its account.
apiVersion: apps/v1
kind: Deployment
metadata: {name: web, labels: {kubehangar.io/catalog-entry: another}}
---
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: web}
"""


def entry(name="e", **spec):
    spec = CatalogEntrySpec.parse({"tenantSelector": {}, **spec})
    return Entry.of(CatalogEntry(ObjectMeta(name, uid="1"), spec))


@pytest.mark.parametrize(
    "text", [MANIFESTS, codecs.BOM_UTF8.decode() + MANIFESTS.replace("\n", "\r\n")]
)
def test_objects_are_ordered_and_labelled_as_the_entrys(text):
    found = [(r["kind"], r["metadata"]["labels"]) for r in entry(manifests=text).objects]
    assert found == [
        (kind, {names.CATALOG_LABEL: "e"}) for kind in ("ServiceAccount", "Deployment")
    ]


@pytest.mark.parametrize(
    "spec",
    [
        *(
            {"manifests": text}
            for text in ("a: [", "a: !!bool x", "a: !!map [x]", "- 1", "kind: Pod")
        ),
        {"tenantSelector": {"tier": "gold"}},
        {"namespaceSelector": {"matchExpressions": [{"key": "a", "operator": "Is"}]}},
    ],
)
def test_a_slip_is_a_fault_and_no_crash(spec):
    assert entry(**spec).fault


def test_only_what_is_inside_tenants_makes_a_new_revision():
    plain = entry().revision
    assert entry(description="x", repairSeconds=5, mcp={"url": "http://a"}).revision == plain
    assert plain not in (entry(readOnly=True).revision, entry(manifests=MANIFESTS).revision)


@pytest.mark.parametrize("seed", range(50))
def test_each_comes_after_its_dependencies_unless_they_lead_into_a_circle(seed):
    chance = random.Random(seed)
    needs = {name: chance.sample("abcdef", chance.choice([0, 0, 1, 2])) for name in "abcdef"}
    entries = {name: entry(name, dependsOn=others) for name, others in needs.items()}

    def reached(name):
        found = set(needs[name])
        for _ in needs:
            found |= {other for one in found for other in needs[one]}
        return found

    ordered = catalog.in_order(needs)
    assert sorted(ordered) == sorted(needs)
    for name in needs:
        assert bool(catalog.dependency_fault(name, entries)) == (name in reached(name))
        if not any(other in reached(other) for other in reached(name)):
            assert reached(name) <= set(ordered[: ordered.index(name)])


@pytest.mark.parametrize(
    ("after", "spec", "node_set", "gateway", "outcome"),
    [
        ("1h30m", {}, None, True, 5400),
        ("0.5s", {}, None, True, "duration"),
        ("1m", {}, None, False, "chart's gateway"),
        ("1m", {}, NodeSet(ObjectMeta(), NodeSetSpec()), True, "nodes"),
        ("1m", {"addons": {"konnectivity": {}}}, None, True, 60),
    ],
)
def test_who_may_sleep(after, spec, node_set, gateway, outcome):
    tenant = tenant_manifest("t", 1, annotations={names.SLEEP_ANNOTATION: after}, **spec)
    seconds, objection = idle_policy(Tenant.parse(tenant), node_set, gateway)
    assert seconds == outcome or (seconds is None and outcome in objection)
