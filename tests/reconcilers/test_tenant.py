import pytest

from hangar._api.tenant import PAUSE_ANNOTATION, RESTART_ANNOTATION, SLEEP_ANNOTATION, Tenant
from hangar._features.routing.resource import GATEWAY_PATH_ANNOTATION
from hangar._kube.models import CronJob, Secret
from hangar._kube.objects import CONFIG_MAP

WORKLOAD = "tenant.default.a"


def scale(world, replicas, name="a"):
    world.change(Tenant, name, controlPlane={"deployment": {"replicas": replicas}})


def test_a_tenant_gets_an_account_certificates_replicas_and_kubeadms_objects(world):
    api, tenant = world.add_tenant("a"), world.get(Tenant, "a")
    assert [account.schema for account in world.datastore.accounts.values()] == [
        tenant.status.storage.setup.schema
    ]
    assert "admin.conf" in world.get(Secret, "a-admin-kubeconfig").data
    assert api.get(CONFIG_MAP, "kube-public/cluster-info")
    assert (world.runtime.starts[WORKLOAD], tenant.installed_version) == (1, "1.34.3")


def test_nothing_is_written_at_rest_or_by_the_next_manager(world):
    world.add_tenant("a")
    world.wait(30)
    world.writes.clear()
    world.wait(300)
    world.kill()
    world.wait(30)
    assert world.writes == []


def test_stopping_works_even_if_the_rest_of_the_spec_is_wrong(world):
    world.add_tenant("a")
    world.change(Tenant, "a", networkProfile={"serviceCidr": "10.0.0.0/30"})
    assert "fewer than 32" in world.reaches(Tenant, "a", "InvalidSpec").stall.message
    assert WORKLOAD in world.runtime.running
    scale(world, 0)
    world.until(lambda: WORKLOAD not in world.runtime.running)


def test_a_component_that_keeps_exiting_is_named(world):
    world.runtime.failure_of = lambda _: "unknown flag: --nonsense"
    world.add_tenant("a", "ComponentFailing")
    assert "unknown flag: --nonsense" in world.get(Tenant, "a").stall.message


def test_certificates_are_renewed_and_the_ca_stays(world):
    world.add_tenant("a")
    before = {secret.name: secret.data for secret in world.all(Secret)}
    world.kill()
    world.loop.skip(300 * 86400)
    world.until(lambda: world.runtime.starts[WORKLOAD] == 2)
    renewed = {secret.name for secret in world.all(Secret) if secret.data != before[secret.name]}
    assert "a-api-server-certificate" in renewed and "a-ca" not in renewed


def test_a_paused_tenant_is_neither_changed_nor_deleted(world):
    world.add_tenant("a")
    world.annotate(Tenant, "a", {PAUSE_ANNOTATION: "true"})
    scale(world, 0)
    world.delete(Tenant, "a", wait=False)
    world.wait(60)
    assert world.get(Tenant, "a").is_true("Paused") and WORKLOAD in world.runtime.running
    world.annotate(Tenant, "a", {PAUSE_ANNOTATION: None})
    world.until(lambda: not world.get(Tenant, "a"))


def test_an_account_that_has_vanished_is_not_made_again(world):
    world.add_tenant("a")
    world.datastore.accounts.clear()
    world.kill()
    world.reaches(Tenant, "a", "DataMissing")
    assert not world.datastore.accounts


@pytest.mark.parametrize("asked", [False, True])
def test_only_a_tenant_that_asks_trusts_the_gateway(world, asked):
    world.add_tenant("a", annotations={GATEWAY_PATH_ANNOTATION: str(asked)})
    world.wait(5)
    assert bool(world.runtime.routes[WORKLOAD].route.proxy_certificate) == asked


def test_an_idle_tenant_sleeps_until_its_cron_job_is_due(world):
    api = world.add_tenant("a")
    job = CronJob.KIND.new("default/job", spec={"schedule": "@every 10m"})
    api.create(CronJob.KIND, job)
    world.annotate(Tenant, "a", {SLEEP_ANNOTATION: "30s"})
    world.reaches(Tenant, "a", "Asleep")
    world.wait(500)
    assert WORKLOAD not in world.runtime.running
    world.until(lambda: WORKLOAD in world.runtime.running, 100)


def test_a_restart_wakes_a_tenant_that_sleeps(world):
    world.add_tenant("a", "Asleep", annotations={SLEEP_ANNOTATION: "30s"})
    world.annotate(Tenant, "a", {RESTART_ANNOTATION: "now"})
    world.until(lambda: world.get(Tenant, "a").status.restarted_at == "now")
    assert world.runtime.starts[WORKLOAD] == 2
