import itertools
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest

from hangar._api.datastore import DataStore, DataStoreSpec
from hangar._controller import schedule
from hangar._features.etcd.command.pods import Wiring, wiring_of
from hangar._features.etcd.plan import certificates, member, pods, space, tasks
from hangar._features.etcd.plan.certificates import Material
from hangar._features.etcd.plan.cluster import OPERATOR, PEER, PORTS, SERVER, Cluster, EtcdOptions
from hangar._features.etcd.plan.datastore import isolation
from hangar._features.etcd.resource.cluster import EtcdCluster
from hangar._features.etcd.resource.defrag import DefragRule
from hangar._kube.model import ObjectMeta
from hangar._pki import trust
from hangar._pki.certificates import Authority, Identity
from hangar._runtime.kubernetes import pod
from hangar._support.address import Address
from hangar._support.errors import BadInput, Stalled
from hangar._support.quantity import bytes_in

from harness.etcd_cluster import MUTUAL, SERVER_ONLY, etcd_manifest

MIB = 2**20


def cluster_of(**spec):
    resource = etcd_manifest("c", **spec)
    resource["metadata"]["uid"] = "uid"
    return Cluster(EtcdCluster.parse(resource), EtcdOptions())


def side_from(ca, *roles):
    return {role: Material(ca.issue(Identity(role)), ca.pair.certificate) for role in roles}


IN_USE = side_from(Authority.create("ca"), SERVER, PEER)


def workload_of(cluster, state="Member", in_use=IN_USE):
    addresses = {name: Address("c-1.c.default.svc", port) for name, port in PORTS.items()}
    one = member.Member(cluster, "c-1", state, addresses)
    spec = member.resource(one, one.alone, dormant=False, was_seed=True).spec
    in_use = in_use if cluster.spec.tls.client else {}
    return member.workload(one, spec, in_use, runs=True, routed=True)


def test_a_former_seed_cannot_found_a_second_cluster_and_need_not_restart_for_that():
    seed, later = (workload_of(cluster_of(), state) for state in ("Seed", "Member"))
    states = [
        w.template.components[0].live_env["ETCD_INITIAL_CLUSTER_STATE"] for w in (seed, later)
    ]
    assert states == ["new", "existing"]
    assert pod.render(seed)["spec"] == pod.render(later)["spec"]


@pytest.mark.parametrize(
    "change",
    [
        {"version": "3.6.18"},
        {"options": {"snapshotCount": 5}},
        {"options": {"quotaBackendBytes": 5}},
        {"options": {"autoCompactionMode": "revision"}},
        {"options": {"autoCompactionRetention": "1h"}},
        {"resources": {"limits": {"memory": "1Gi"}}},
        {"affinity": {"nodeAffinity": {}}},
        {"tolerations": [{"operator": "Exists"}]},
        {"topologySpreadConstraints": [{"maxSkew": 2}]},
        {"imagePullSecrets": [{"name": "pull"}]},
    ],
    ids=str,
)
def test_a_changed_setting_outdates_a_pod(change):
    before, after = (pod.render(workload_of(cluster_of(**spec))) for spec in ({}, change))
    assert len({p["metadata"]["annotations"][pod.REVISION] for p in (before, after)}) == 2


def test_compaction_is_on_unless_it_is_turned_off():
    def flags(**options):
        return workload_of(cluster_of(options=options)).template.components[0].args

    assert "--auto-compaction-retention=5m" in flags()
    assert "--auto-compaction-retention=0" in flags(autoCompactionRetention="0")


def test_additional_labels_do_not_override_the_operators():
    extra = {
        "labels": {"a": "b", "app.kubernetes.io/name": "x", "etcd-operator.cozystack.io/role": "x"}
    }
    labels = cluster_of(additionalMetadata=extra).metadata()["labels"]
    assert labels["a"] == "b" and "x" not in labels.values()


@pytest.mark.parametrize(("voters", "replicas", "kept"), [(3, 3, 2), (3, 5, 3), (5, 3, 3)])
def test_the_budget_is_a_number_that_does_not_shrink_as_members_go(voters, replicas, kept):
    budget = pods.group(cluster_of(replicas=replicas), voters).objects[-1]
    assert budget["spec"]["minAvailable"] == kept


@pytest.mark.parametrize(
    ("host", "leads"),
    [
        ("c-client.default.svc", True),
        ("c.default", True),
        ("c-abcde.c.default.svc.cluster.local", True),
        ("cc.default.svc", False),
        ("c.default-two.svc", False),
    ],
)
def test_a_datastore_is_known_by_any_of_its_clusters_names(host, leads):
    datastore = DataStore(ObjectMeta("d"), DataStoreSpec("etcd", [f"{host}:2379"]))
    assert cluster_of().resource.is_behind(datastore) == leads


def test_a_cluster_issuer_is_no_isolation():
    issuer = {"issuerRef": {"name": "all", "kind": "ClusterIssuer"}}
    found = isolation(cluster_of(tls={"peer": {"certManager": issuer}}), {})
    assert (found.holds, found.reason) == (False, "SharedIssuer")


def test_no_deletion_cascades_to_a_volume():
    assert not pods.claim(cluster_of(), "c-1")["metadata"]["ownerReferences"]


@pytest.mark.parametrize(
    ("tls", "has_certificate", "has_key"),
    [({}, False, False), (SERVER_ONLY, True, False), (MUTUAL, True, True)],
)
def test_the_plugin_reads_the_tls_mode_from_a_pod(tls, has_certificate, has_key):
    assert wiring_of(pod.render(workload_of(cluster_of(tls=tls)))) == Wiring(
        2379,
        ("c-etcd-server", "tls.crt") if has_certificate else None,
        ("c-etcd-server", "tls.key") if has_key else None,
    )


def foreign_pod(*command):
    mounts = [{"name": "tls", "mountPath": "/pki"}]
    container = {"name": "etcd", "command": ["etcd", *command], "volumeMounts": mounts}
    volumes = [{"name": "tls", "secret": {"secretName": "theirs"}}]
    return {"metadata": {"name": "p"}, "spec": {"containers": [container], "volumes": volumes}}


def test_the_plugin_reads_pods_that_others_have_made():
    flags = ["--cert-file", "/pki/a.crt", "--key-file=/pki/a.key"]
    assert wiring_of(foreign_pod(*flags)).key is None
    assert wiring_of(foreign_pod(*flags, "--client-cert-auth=false")).key is None
    for flag in ("--client-cert-auth", "--trusted-ca-file=/pki/ca.crt"):
        assert wiring_of(foreign_pod(flag, *flags)).key == ("theirs", "a.key")
    with pytest.raises(BadInput, match="not from a Secret"):
        wiring_of(foreign_pod("--cert-file=/elsewhere/a.crt"))


def test_a_renewed_certificate_is_used_at_once():
    ca = Authority.create("ca")
    before, after = (side_from(ca, SERVER, OPERATOR) for _ in range(2))
    assert certificates.staged(before, after, settled=False) == after


def test_a_new_ca_is_trusted_everywhere_before_anything_depends_on_it():
    stages = [side_from(Authority.create("old"), SERVER, OPERATOR)]
    wanted = side_from(Authority.create("new"), SERVER, OPERATOR)
    while stages[-1] != wanted:
        stages.append(certificates.staged(stages[-1], wanted, settled=True))
        assert certificates.staged(stages[-1], wanted, settled=False)[SERVER].pair == (
            stages[-1][SERVER].pair
        )
    assert len(stages) == 4
    for neighbours in itertools.pairwise(stages):
        for one, other in (neighbours, reversed(neighbours)):
            assert trust.anchors(one[OPERATOR].pair.certificate, other[SERVER].ca)


@pytest.mark.parametrize(
    ("rule", "size", "in_use", "reason"),
    [
        ({}, 300, 101, None),
        ({}, 300, 99, "FreeSpace"),
        ({"all": True}, 1, 1, "All"),
        ({"freeSpaceAbove": "1Mi"}, 3, 1, "FreeSpace"),
        ({"quotaUsageAbove": "80%"}, 790, 700, None),
        ({"quotaUsageAbove": "80%"}, 810, 700, "QuotaUsage"),
        ({"quotaUsageAbove": "80%"}, 810, 800, None),
        ({"quotaUsageAbove": "80%", "minReclaim": "5Mi"}, 810, 800, "QuotaUsage"),
    ],
)
def test_when_a_member_is_defragmented(rule, size, in_use, reason):
    rule = DefragRule.parse(rule)
    assert space.reason_to_defragment(rule, size * MIB, in_use * MIB, 1000 * MIB) == reason


def test_a_schedule_is_due_from_its_first_second():
    six = datetime(2027, 1, 1, 6, tzinfo=UTC)
    for now in (six, six + timedelta(seconds=0.3), six + timedelta(hours=5)):
        assert schedule.times_around("0 */6 * * *", now) == (six, six + timedelta(hours=6))


@pytest.mark.parametrize("text", ["", "often", "61 * * * *", "0 0 31 2 *", "* * * * * * *"])
def test_a_bad_schedule_is_refused(text):
    with pytest.raises(Stalled, match="cron expression"):
        schedule.times_around(text, datetime.now(UTC))


def test_failed_snapshots_never_push_out_complete_ones():
    phases = ["Complete", "Complete", "Complete", "Failed", "Failed", "Failed", "Started"]
    taken = [SimpleNamespace(name=str(number), phase=phase) for number, phase in enumerate(phases)]
    assert schedule.beyond(2, taken) == [taken[0], taken[3]]


def test_a_later_restore_overtakes_whatever_was_written_since_an_earlier_one():
    now = datetime.now(UTC)
    earlier, later = (tasks.revision_bump(0, 0, now + timedelta(seconds=s)) for s in (0, 60))
    assert later - earlier >= 600_000


@pytest.mark.parametrize(
    ("current", "volume", "size", "wanted"),
    [
        ("2Gi", "1Gi", "100Mi", "320Mi"),
        ("2Gi", "1Gi", "200Mi", "2Gi"),
        ("4Gi", "8Gi", "3Gi", "4Gi"),
        ("2Gi", "100Gi", "1Gi", "8Gi"),
        ("2Gi", "256Mi", "1Mi", "32Mi"),
    ],
)
def test_a_quota_is_never_lowered_close_to_the_data(current, volume, size, wanted):
    sizes = map(bytes_in, (current, volume, size))
    assert space.next_quota(*sizes, limited=True) == bytes_in(wanted)
