"""Trying out the takeover of a tenant from Kamaji, without changing anything."""

import json

from hangar._api import names
from hangar._controllers.context import Context
from hangar._controllers.tenant.owned import Owned
from hangar._controllers.tenant.storage import TenantStorage
from hangar._kube.merge import merged
from hangar._kube.objects import Object, annotations_of, dig, key_of
from hangar._kube.verbs import ApiError
from hangar._plan import control_plane
from hangar._plan.front import plan_front
from hangar._plan.tenant import Tenant
from hangar._support.errors import NotReady, Stalled

_UNFINISHED = ("Migrating", "CertificateAuthorityRotating")


def _refusal(message: str) -> Stalled:
    return Stalled("NotAdoptable", message, retry_after=5)


def _check_unshared(context: Context, resource: Object) -> None:
    """Older Kamajis could give two tenants one schema, and deleting either would erase both."""
    for key, other in context.tenants.objects.items():
        beside = context.datastore_of(other) == context.datastore_of(resource)
        for part in ("schema", "user") if beside and key != key_of(resource) else ():
            if (
                dig(other, f"status.storage.setup.{part}")
                == resource["status"]["storage"]["setup"][part]
            ):
                raise _refusal(f"It shares its {part} with {key}. Have Kamaji migrate one first.")


async def rehearse(context: Context, storage: TenantStorage, resource: Object) -> list[str]:
    """What adopting it keeps and changes. Raises NotReady if it cannot be adopted."""
    annotations = {names.PAUSE_ANNOTATION: names.ADOPTED_BY_HANGAR}
    tenant = Tenant.of(merged(resource, {"metadata": {"annotations": annotations}}))
    runtime, name = context.runtime.rehearsal(), names.tenant_workload(tenant.key)
    phase = dig(resource, "status.kubernetesResources.version.status")
    if phase in _UNFINISHED:
        raise _refusal(f"Its status is {phase}. Let Kamaji finish that first.")
    driver, account, *_ = placement = await storage.ensure(tenant, dry_run=True)
    if wish := storage.unmet_wish(resource, account):
        raise wish
    if dig(resource, "spec.dataStore") not in (None, driver.settings.name):
        raise _refusal(
            "Its spec.dataStore is not where its data is. Let Kamaji finish that first."
        )
    _check_unshared(context, resource)
    owned = Owned(context, resource)
    await owned.read_roots()
    try:
        exposure = await runtime.expose(name, plan_front(tenant))
        leaves = await owned.plan_leaves(tenant, exposure, placement)
        secrets = owned.secrets | leaves.wanted
        plan = control_plane.plan_control_plane(tenant, exposure, placement.storage, secrets)
        await runtime.apply(plan.workload)
    except ApiError as error:
        if not (error.is_refusal or error.code == 403):
            raise
        raise _refusal(f"The cluster would refuse a change: {error}. Correct the spec.") from error
    if (endpoint := dig(resource, "status.controlPlaneEndpoint")) != str(exposure.address):
        raise _refusal(
            f"Its endpoint would move from {endpoint} to {exposure.address}. "
            "Set spec.networkProfile.address and port to keep it."
        )
    ignored = control_plane.without_effect(tenant, placement.storage) | {
        "Flags left out": plan.ignored_flags
    }
    return [
        f"It keeps its CAs, its endpoint {endpoint}, and the schema {account.schema} in "
        f"DataStore {driver.settings.name}.",
        *(
            f"Secret {tenant.key}-{part} is issued again: {why}."
            for part, why in leaves.reissued.items()
        ),
        *(["Its pods roll once."] if runtime.would_roll(plan.workload) else []),
        *(f"{why}: {', '.join(what)}." for why, what in ignored.items() if what),
    ]


async def answer_check(context: Context, storage: TenantStorage, resource: Object) -> None:
    """In the annotation that asks for it, as the status is still Kamaji's."""
    if annotations_of(resource).get(names.ADOPTION_CHECK_ANNOTATION) != "":
        return
    try:
        answer: Object = {"effects": await rehearse(context, storage, resource)}
    except NotReady as obstacle:
        answer = {"obstacle": str(obstacle)}
    changes = {"metadata": {"annotations": {names.ADOPTION_CHECK_ANNOTATION: json.dumps(answer)}}}
    context.tenants.remember(await context.hub.patch(names.TENANT, key_of(resource), changes))
