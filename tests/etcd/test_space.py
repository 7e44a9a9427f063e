from harness import eventually
from harness.names import ETCD_DEFRAG
from harness.objects import is_true

MEGABYTE = "x" * 10**6


def sizes(etcd):
    return [row["dbSize"] for row in etcd.command("status")]


def waste_space(etcd):
    for _ in range(6):
        etcd.ctl("put", "churn", input=MEGABYTE)
    etcd.ctl("put", "churn", "small")
    etcd.command("compact")
    etcd.ctl("put", "frees", "the pages")


def defragment(etcd, name, **spec):
    spec["clusterRef"] = {"name": etcd.name}
    etcd.hangar.apply(ETCD_DEFRAG.new(f"default/{name}", spec=spec))
    return etcd.hub.get(ETCD_DEFRAG, f"default/{name}")["status"]


def test_defragmenting_on_request_and_by_rule(etcd):
    waste_space(etcd.create(2))
    skipped = defragment(etcd, "by-default", ttlSecondsAfterFinished=5)
    assert [member["outcome"] for member in skipped["members"]] == ["Skipped"] * 2
    assert min(sizes(etcd)) > 6 * 10**6

    done = defragment(etcd, "all", rule={"all": True})
    assert [member["role"] for member in done["members"]] == ["Follower", "Leader"]
    assert all(member["reclaimedBytes"] > 5 * 10**6 for member in done["members"])
    assert len(etcd.command("defrag")) == 2

    waste_space(etcd)
    assert min(sizes(etcd)) > 6 * 10**6
    etcd.change(defragmentation={"freeSpaceAbove": "1Mi"})
    eventually(lambda: max(sizes(etcd)) < 10**6)
    eventually(lambda: not etcd.hub.get(ETCD_DEFRAG, "default/by-default"))


def fill(etcd):
    def is_full():
        return "space exceeded" in etcd.attempt("put", "churn", input=MEGABYTE).stderr

    eventually(is_full)


def test_a_quota_that_history_has_filled_is_freed(etcd):
    etcd.create(2, options={"quotaBackendBytes": 8 * 2**20}).ctl("put", "precious", "data")
    fill(etcd)
    eventually(lambda: etcd.attempt("put", "again", "data").returncode == 0)
    assert etcd.get("precious") == "data" and etcd.command("alarm", "list") == []


def test_a_quota_that_data_has_filled_says_what_to_do(etcd):
    etcd.create(1)
    for number in range(6):
        etcd.ctl("put", f"bulk/{number}", input=MEGABYTE)
    etcd.change(options={"quotaBackendBytes": 4 * 2**20})
    fill(etcd)
    eventually(lambda: is_true(etcd.resource, "Stalled"))
    assert "quotaBackendBytes" in etcd.until("QuotaFull")
    assert etcd.command("alarm", "list")[0]["alarm"] == "NOSPACE" and etcd.get("bulk/0")
    etcd.change(options={"quotaBackendBytes": 64 * 2**20})
    assert etcd.ctl("put", "again", "data")
