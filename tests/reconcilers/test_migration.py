import pytest

from hangar._api.datastore import CORDON_ANNOTATION, DataStore
from hangar._api.tenant import Tenant
from hangar._features.backup.resource import Backup
from hangar._features.migration.resource import REVERT_ANNOTATION


@pytest.mark.parametrize("cause", ["cordoned", "full"])
def test_the_controller_sets_the_spec_back_if_it_is_asked_to(world, cause):
    (api := world.add_tenant("a")).write_secret("s")
    cordon = {"annotations": {CORDON_ANNOTATION: str(cause == "cordoned")}}
    world.add_datastore("other", cordon).refuses = bool
    world.reaches(DataStore, "other")
    changes = {"metadata": {"annotations": {REVERT_ANNOTATION: "true"}}}
    world.hub.patch(Tenant.KIND, "default/a", changes | {"spec": {"dataStore": "other"}})
    world.until(lambda: REVERT_ANNOTATION not in world.get(Tenant, "a").annotations)
    tenant = world.reaches(Tenant, "a")
    assert (tenant.spec.data_store, tenant.status.migration.phase) == ("default", "Failed")
    assert cause in tenant.status.migration.message and api.write_secret("later")


def test_a_backup_waits_while_the_tenant_is_between_datastores(world, tmp_path):
    world.add_tenant("a").write_secret("s")
    world.add_datastore("other")
    world.change(Tenant, "a", dataStore="other")
    world.until(lambda: world.get(Tenant, "a").is_between_datastores)
    world.create(Backup, "b", tenant="a", destination={"file": {"path": str(tmp_path / "file")}})
    world.reaches(Backup, "b", "TenantBusy")
    assert world.reaches(Backup, "b").status.keys == 1
    assert not world.get(Tenant, "a").is_between_datastores
