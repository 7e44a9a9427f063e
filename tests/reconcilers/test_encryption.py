import pytest

from hangar._api.tenant import Tenant, TenantSecret
from hangar._features.encryption.resource import KMS_DEGRADED, TOKEN_EXPIRING, Encryption
from hangar._kms.protocol import HEALTHY, Lease
from hangar._kube.model import ObjectMeta
from hangar._kube.models import Secret

VAULT = {"vault": {"address": "https://vault.test", "key": "k", "secretRef": {"name": "login"}}}


@pytest.fixture
def with_vault(world):
    world.add_tenant("a")
    login = Secret(ObjectMeta("login", "default"), {"token": b"t"})
    world.hub.create(Secret.KIND, login.to_dict())
    world.create(Encryption, "a", provider=VAULT)


def test_deleting_the_resource_decrypts_first(world):
    (api := world.add_tenant("a")).write_secret("s")
    world.create(Encryption, "a")
    assert world.reaches(Encryption, "a").is_true("Encrypted")
    assert b"words" not in api.stored_secrets()["s"]
    world.delete(Encryption, "a")
    assert api.stored_secrets() == {"s": b"words"}


def test_a_tenant_does_not_start_without_keys_that_it_had(world):
    world.add_tenant("a")
    world.create(Encryption, "a")
    world.reaches(Encryption, "a")
    starts, key = dict(world.runtime.starts), "default/a-encryption-keys"
    world.hub.patch(TenantSecret.KIND, key, {"metadata": {"finalizers": None}})
    world.delete(TenantSecret, key)
    world.reaches(Tenant, "a", "KeysMissing")
    assert world.runtime.starts == starts


def test_a_provider_that_fails_its_preflight_never_reaches_the_replicas(world, with_vault):
    world.kms.health = "Vault is sealed."
    assert "sealed" in world.reaches(Encryption, "a", "PreflightFailed").message
    assert world.runtime.starts["tenant.default.a"] == 1
    world.kms.health = HEALTHY
    world.reaches(Encryption, "a")
    world.wait(10)
    assert world.runtime.workloads() == ["tenant.default.a"], "the preflights' plugins are gone"


def test_an_unhealthy_plugin_is_reported(world, with_vault):
    world.reaches(Encryption, "a")
    world.kms.health = "Vault is sealed."
    world.until(lambda: world.get(Encryption, "a").is_true(KMS_DEGRADED))
    world.kms.health = HEALTHY
    world.until(lambda: not world.get(Encryption, "a").is_true(KMS_DEGRADED))


def test_the_token_of_a_stopped_tenant_is_renewed(world, with_vault):
    world.reaches(Encryption, "a")
    world.change(Tenant, "a", controlPlane={"deployment": {"replicas": 0}})
    world.reaches(Tenant, "a", "Stopped")
    world.kms.renewals, world.kms.lease = 0, Lease(3600, "ends in an hour")
    world.until(lambda: world.get(Encryption, "a").is_true(TOKEN_EXPIRING), 1800)
    assert world.kms.renewals == 1
