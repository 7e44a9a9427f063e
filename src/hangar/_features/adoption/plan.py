"""What giving a tenant back to Kamaji takes."""

from collections.abc import Iterator

from hangar._api import names
from hangar._api.tenant import PAUSE_ANNOTATION, Tenant
from hangar._features.tenant.plan import kine
from hangar._features.tenant.plan.write_limits import WRITE_POLICY
from hangar._kube import objects
from hangar._kube.verbs import Reply, Verbs


def objection(tenant: Tenant, is_encrypted: bool) -> str | None:
    """Why Kamaji could not run it."""
    name, prefix = names.short(tenant.key), tenant.status.storage.prefix
    if tenant.migration or tenant.awaited_restore is not None:
        cause = "its data is being moved or restored. Wait for that to end"
    elif is_encrypted:
        cause = f"it could not read what Hangar has encrypted. Run `hangar decrypt {name}` first"
    elif prefix and prefix != kine.kamajis_prefix(tenant):
        cause = f"it would not find its keys. Add --etcd-prefix={prefix} to extraArgs.apiServer"
    else:
        return None
    return f"Tenant {name} cannot go back to Kamaji, as {cause}."


def hand_back(hub: Verbs[Reply], key: str) -> Iterator[Reply]:
    """The requests, in order. Each can be repeated, and the last makes the tenant Kamaji's."""
    yield hub.delete(objects.DISRUPTION_BUDGET, key)
    yield hub.delete(objects.NETWORK_POLICY, names.network_policy_of(key))
    # Kamaji would keep our flags. A Deployment of its own takes over the pods, which serve on.
    yield hub.delete(objects.DEPLOYMENT, key, propagationPolicy="Orphan")
    yield hub.patch(Tenant.KIND, key, {"status": {"conditions": None}}, part="/status")
    yield hub.patch(Tenant.KIND, key, {"metadata": {"annotations": {PAUSE_ANNOTATION: None}}})


WRITE_LIMITS_REMAIN = (
    f"Delete the ValidatingAdmissionPolicy {WRITE_POLICY} in the tenant yourself."
)
