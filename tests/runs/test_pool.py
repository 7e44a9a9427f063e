import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from hangar import BadInput, HangarError
from hangar._kube.objects import SECRET, encode_data, is_deleting, key_of, owners_of

from harness import eventually, names, tenant_manifest
from harness.killing import kill_manager
from harness.names import POOL, TENANT


def pool(size, **spec):
    return POOL.new("default/p", spec={"size": size, **spec})


def members(hangar, state):
    selector = f"{names.POOL_LABEL}=p,{names.POOL_STATE_LABEL}={state}"
    return {
        key_of(t) for t in hangar.hub.items(TENANT, labelSelector=selector) if not is_deleting(t)
    }


def relabel(hangar, name, **labels):
    hangar.hub.patch(TENANT, f"default/{name}", {"metadata": {"labels": labels}})


def test_claims_are_exclusive_and_final(hangar, hangar_hub):
    hangar_hub.apply(pool(2))
    warm = members(hangar, "warm")
    with ThreadPoolExecutor(3) as threads:
        claimed = list(threads.map(lambda _: hangar_hub.claim("p"), range(3)))
    keys = {f"default/{tenant.name}" for tenant in claimed}
    assert len(keys) == 3 and len(warm) == 2 and warm < keys
    assert len({t.get("namespace/kube-system")["metadata"]["uid"] for t in claimed}) == 3

    kill_manager(hangar)
    relabel(hangar, claimed[0].name, **{names.POOL_STATE_LABEL: "warm"})
    with hangar_hub.claim("p") as another:
        assert f"default/{another.name}" not in keys
    eventually(lambda: not hangar.tenant(another.name))

    hangar_hub.remove("pool/p")
    eventually(
        lambda: (
            not [
                t
                for t in hangar.hub.items(TENANT, labelSelector=f"{names.POOL_LABEL}=p")
                if owners_of(t)
            ]
        )
    )
    assert all(tenant.get("serviceaccount/default") for tenant in claimed)


def test_a_refill_yields_until_somebody_waits_for_it(hangar, hangar_hub):
    hangar.hub.apply(POOL, pool(1))

    def classes(key):
        role = f"{names.tenant_workload(key)}/0/kube-apiserver"
        return {os.sched_getscheduler(pid) for pid in hangar.processes().get(role, [])}

    (key,) = eventually(lambda: members(hangar, "starting"))
    eventually(lambda: classes(key) & {os.SCHED_IDLE, os.SCHED_BATCH})
    assert f"default/{hangar_hub.claim('p').name}" == key
    assert classes(key) == {os.sched_getscheduler(0)}


def test_clones_have_what_was_prepared_and_follow_their_source(hangar, hangar_hub):
    source = hangar_hub.create("prepared")
    source.apply(SECRET.new("default/login", data=encode_data({"word": b"kite"})))
    hangar("encrypt", "prepared")
    source.stop()
    hangar_hub.apply(pool(1, source="prepared"))
    with hangar_hub.claim("p") as clone:
        assert clone.get("secret/login")["data"] == encode_data({"word": b"kite"})
        assert hangar.hub.get(names.ENCRYPTION, f"default/{clone.name}")
    outdated = eventually(lambda: members(hangar, "starting") | members(hangar, "warm"))
    hangar.hub.patch(
        TENANT, "default/prepared", {"spec": {"networkProfile": {"certSANs": ["a.test"]}}}
    )
    eventually(lambda: not any(map(hangar.tenant, outdated)))


def test_a_pool_that_cannot_fill_says_why(hangar, hangar_hub):
    with pytest.raises(BadInput, match="no Pool p"):
        hangar_hub.claim("p")
    assert "not both" in hangar.apply(pool(1, source="a", template={"spec": {}}), status=2).stderr
    assert "no tenant default/gone" in hangar.apply(pool(1, source="gone"), status=1).stderr
    hangar.hub.delete(POOL, "default/p")
    hangar.hub.apply(POOL, pool(1, template={"spec": {"colour": "red"}}))
    with pytest.raises(HangarError, match=r"Pool p: Its tenants are refused: .*colour"):
        hangar_hub.claim("p")


def test_a_tenant_expires_when_nobody_renews_it(hangar):
    for name in ("silent", "lasting"):
        hangar.put(tenant_manifest(name))
    relabel(hangar, "lasting", **{names.EXPIRES_AFTER_LABEL: "1"})
    relabel(hangar, "silent", **{names.EXPIRES_AFTER_LABEL: "1", names.TEMPORARY_LABEL: "x"})
    eventually(lambda: not hangar.tenant("silent"))
    assert not is_deleting(hangar.tenant("lasting"))
