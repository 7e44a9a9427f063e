from hangar._api.tenant import Tenant
from hangar._features.kubeconfig_generator.controller import KubeconfigGeneratorReconciler
from hangar._features.kubeconfig_generator.resource import KubeconfigGenerator
from hangar._kube import kubeconfig
from hangar._kube.models import Secret
from hangar._pki import trust


def test_a_kubeconfig_comes_and_goes_with_the_tenants_label(world):
    world.add_tenant("a")
    selector, user = {"matchLabels": {"team": "x"}}, {"fromDefinition": "metadata.name"}
    world.create(KubeconfigGenerator, "g", user=user, tenantControlPlaneSelector=selector)
    assert world.reaches(KubeconfigGenerator, "g").status.resources == 0
    world.hub.patch(Tenant.KIND, "default/a", {"metadata": {"labels": {"team": "x"}}})
    access = kubeconfig.parse(world.until(lambda: world.get(Secret, "a-g")).data["value"], "it")
    assert trust.common_name(access.certificate) == "a"
    world.hub.patch(Tenant.KIND, "default/a", {"metadata": {"labels": None}})
    world.until(lambda: not world.get(Secret, "a-g"))


def test_a_name_that_would_overwrite_the_ca_is_refused(world):
    world.add_tenant("a")
    before = world.get(Secret, "a-ca")
    world.create(KubeconfigGenerator, "ca", user={"stringValue": "me"})
    world.reaches(KubeconfigGenerator, "ca", "NameTaken")
    assert world.get(Secret, "a-ca") == before


def test_a_new_tenant_has_no_other_tenants_kubeconfig_looked_at(world, monkeypatch):
    world.add_tenant("a")
    world.create(KubeconfigGenerator, "g", user={"stringValue": "me"})
    world.reaches(KubeconfigGenerator, "g")
    world.wait(5)
    provided, provide = set(), KubeconfigGeneratorReconciler._provide
    monkeypatch.setattr(
        KubeconfigGeneratorReconciler,
        "_provide",
        lambda *arguments: provided.add(arguments[-1].name) or provide(*arguments),
    )
    world.add_tenant("b")
    world.until(lambda: world.get(KubeconfigGenerator, "g").status.available_resources == 2)
    assert provided == {"b"}
    world.hub.delete(Secret.KIND, "default/a-g")
    world.until(lambda: world.get(Secret, "a-g"))
