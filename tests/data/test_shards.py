"""Several managers beside one cluster. Its tenants stay stopped, as it has no nodes."""

import re
from contextlib import ExitStack

from hangar._kube.objects import NAMESPACE

from harness import eventually, names, nodeless, tenant_manifest

SHARD_OF = {"east": 0, "default": 1}


def reconciled_by(manager):
    pattern = r'"controller": "tenantcontrolplane", "object": "([^"]*)"'
    return set(re.findall(pattern, manager.log.read_text()))


def test_each_namespace_has_one_manager_through_a_death_and_a_new_number(hangar, tmp_path):
    user = nodeless.cluster(hangar, tmp_path)
    user.hub.apply(NAMESPACE, NAMESPACE.new("east"))
    with ExitStack() as stack:

        def start(shards):
            manager = stack.enter_context(nodeless.managing(user, f"--shards={shards}"))
            eventually(manager.is_ready)
            return manager

        former = start(1)
        user.apply(hangar.servers["other"].manifest("default"))
        managers = [start(2) for _ in range(3)]
        eventually(lambda: any("waiting for the other" in m.log.read_text() for m in managers))
        user.put(tenant_manifest("before"))
        assert [one.shard for one in managers] == [None] * 3
        former.process.terminate()
        eventually(lambda: {one.shard for one in managers} == {0, 1, None})
        working = {one.shard: one for one in managers}

        for namespace in SHARD_OF:
            user.put(tenant_manifest(f"{namespace}/t", dataStoreUsername=f"sharded-{namespace}"))
        assert reconciled_by(working[0]) == {"east/t"}
        assert reconciled_by(working[1]) == {"default/t"}
        eventually(lambda: user.datastore()["status"]["tenants"] == 3)

        schema = user.schema("t")
        user("delete", "t")
        working[1].kill()
        user.put(tenant_manifest("east/meanwhile"))
        user("undelete", "t")
        assert user.schema("t") == schema and working[None].shard == 1
        assert working[0].log.read_text().count('"leading"') == 1

        for tenant in user.hub.items(names.TENANT):
            user.drop("{namespace}/{name}".format_map(tenant["metadata"]))
        user.purge_retained()
