"""Takes a tenant over from Kamaji once a dry run has passed, and gives it back on request."""

import json
from dataclasses import dataclass

from hangar._api.tenant import ADOPTED, ADOPTED_BY_HANGAR, PAUSE_ANNOTATION, Tenant
from hangar._controller.reconciler import Reconciler, Result
from hangar._features.adoption import kamaji, plan
from hangar._features.adoption.resource import CHECK_ANNOTATION, CheckResult
from hangar._features.datastore.accounts import Accounts
from hangar._features.datastore.connections import DataStores
from hangar._features.datastore.plan import unmet_wish
from hangar._features.encryption.resource import Encryption
from hangar._features.tenant.client import connect
from hangar._features.tenant.config import TenantConfig
from hangar._features.tenant.plan import kine, write_limits
from hangar._features.tenant.plan.control_plane import (
    API_SERVER,
    plan_control_plane,
    without_effect,
)
from hangar._features.tenant.plan.service import plan_service
from hangar._features.tenant.secrets import OwnedSecrets
from hangar._features.tenant.state import TenantState
from hangar._kube.model import Condition
from hangar._kube.models import Deployment
from hangar._kube.verbs import ApiError
from hangar._runtime.base import Runtime
from hangar._storage.base import Account, Driver
from hangar._support.errors import NotReady, Stalled

_UNFINISHED = ("Migrating", "CertificateAuthorityRotating")


def _refusal(message: str) -> Stalled:
    return Stalled("NotAdoptable", message, retry_after=5)


@dataclass(eq=False)
class Adoption(Reconciler[Tenant]):
    """As a reconciler, it answers the requests for a dry run."""

    kind = Tenant
    name = "adoption"

    runtime: Runtime
    datastores: DataStores
    accounts: Accounts

    def manages(self, tenant: Tenant) -> bool:
        return tenant.annotations.get(CHECK_ANNOTATION) == ""

    async def reconcile(self, tenant: Tenant) -> Result:
        try:
            result = CheckResult(await self.dry_run(tenant))
        except NotReady as obstacle:
            result = CheckResult(obstacle=str(obstacle))
        await self.hub.annotate(tenant, {CHECK_ANNOTATION: json.dumps(result.to_dict())})
        return Result()

    async def take_over(self, state: TenantState) -> None:
        """Nothing is touched until all of it is known to work."""
        if (tenant := state.tenant).is_adopted:
            if not tenant.last_condition(ADOPTED) and tenant.status.storage.setup.schema:
                await self.dry_run(tenant)
            tenant.set_condition(Condition.of(ADOPTED, True, ADOPTED, "Taken over from Kamaji."))

    async def hand_back(self, state: TenantState) -> None:
        """As a step of the tenant, it cannot overlap with another write of Hangar's."""
        hub, tenant = self.hub, state.tenant
        if not tenant.is_handing_back:
            return
        if objection := plan.objection(tenant, bool(hub.get(Encryption, tenant.key))):
            await hub.event(tenant, "HandBackRefused", objection, warning=True)
            await hub.annotate(tenant, {PAUSE_ANNOTATION: ADOPTED_BY_HANGAR})
            return
        if tenant.conditions and write_limits.blocked(tenant):
            await self._lift_write_limits(tenant)
        for request in plan.hand_back(hub.client, tenant.key):
            await request
        await hub.event(tenant, "HandedBack", "It is Kamaji's again.")

    async def _lift_write_limits(self, tenant: Tenant) -> None:
        """Kamaji has its own way, and would never remove ours."""
        try:
            async with connect(self.hub, self.runtime, tenant.key) as client:
                for place in reversed(write_limits.OBJECTS):
                    await client.delete(*place)
        except NotReady as trouble:
            message = f"{plan.WRITE_LIMITS_REMAIN} {trouble}"
            await self.hub.event(tenant, "WriteLimitsRemain", message, warning=True)

    async def dry_run(self, resource: Tenant) -> list[str]:
        """What adopting it keeps and changes. Raises NotReady if it cannot be adopted."""
        (tenant := resource.copy()).annotations[PAUSE_ANNOTATION] = ADOPTED_BY_HANGAR
        config, runtime = TenantConfig.of(tenant), self.runtime.dry_run()
        await self._check_kamaji(tenant)
        driver, account, *_ = placement = await self.accounts.place(tenant, dry_run=True)
        await self._check_data(tenant, driver, account)
        await (secrets := OwnedSecrets(self.hub, tenant)).read_roots()
        try:
            exposure = await runtime.expose(tenant.workload_name, plan_service(config))
            leaves = await secrets.plan_leaves(config, exposure, placement)
            data = secrets.data | leaves.wanted
            workload, left_out = plan_control_plane(config, exposure, placement.storage, data)
            await runtime.apply(workload)
        except ApiError as error:
            if not (error.is_refusal or error.code == 403):
                raise
            raise _refusal(
                f"The cluster would refuse a change: {error}. Correct the spec."
            ) from error
        if (endpoint := tenant.status.control_plane_endpoint) != str(exposure.address):
            raise _refusal(
                f"Its endpoint would move from {endpoint} to {exposure.address}. "
                "Set spec.networkProfile.address and port to keep it."
            )
        ignored = without_effect(config, placement.storage) | {"Flags left out": left_out}
        return [
            f"It keeps its CAs, its endpoint {endpoint}, and the schema {account.schema} in "
            f"DataStore {driver.settings.name}.",
            *(
                f"Secret {tenant.key}-{part} is issued again: {why}."
                for part, why in leaves.reissued.items()
            ),
            *(["Its pods roll once."] if runtime.would_roll(workload) else []),
            *(f"{why}: {', '.join(what)}." for why, what in ignored.items() if what),
        ]

    async def _check_kamaji(self, tenant: Tenant) -> None:
        if (phase := tenant.status.kubernetes_resources.version.status) in _UNFINISHED:
            raise _refusal(f"Its status is {phase}. Let Kamaji finish that first.")
        for operator in await kamaji.find(self.hub.client):
            if not kamaji.honours_pause(operator.image):
                raise _refusal(
                    f"Kamaji in pod {operator.pod} might go on managing it: only "
                    f"{kamaji.PAUSES_FROM} and later honour the pause annotation, and its image "
                    f"is {operator.image}. Give it an image with the tag of such a release, or "
                    "stop it."
                )

    async def _check_data(self, tenant: Tenant, driver: Driver, account: Account) -> None:
        if wish := unmet_wish(tenant, account):
            raise wish
        if tenant.spec.data_store not in ("", driver.settings.name):
            raise _refusal(
                "Its spec.dataStore is not where its data is. Let Kamaji finish that first."
            )
        # Older Kamajis could give two tenants one schema, and deleting either would erase both.
        for other in self.hub.list(Tenant):
            setup = other.status.storage.setup
            part = (
                "schema"
                if setup.schema == account.schema
                else "user" * (setup.user == account.user)
            )
            if (
                part
                and other.key != tenant.key
                and self.datastores.name_for(other) == driver.settings.name
            ):
                raise _refusal(
                    f"It shares its {part} with {other.key}. Have Kamaji migrate one first."
                )
        await self._check_prefix(tenant, account.key_prefix)

    async def _check_prefix(self, tenant: Tenant, prefix: str) -> None:
        """Under another one than its pods have, it would look empty."""
        if prefix == "/":
            raise _refusal("Its keys have no --etcd-prefix. Move its objects to a new tenant.")
        deployment = await self.hub.read(Deployment, tenant.key)
        for container in deployment.spec.template.spec.containers if deployment else ():
            if (
                container.name == API_SERVER
                and (running := kine.prefix_in(container.args)) != prefix
            ):
                raise _refusal(
                    f"Its API server keeps its keys under {running}, and Hangar would look under "
                    f"{prefix}. Check --etcd-prefix in its extraArgs, and let Kamaji finish."
                )
