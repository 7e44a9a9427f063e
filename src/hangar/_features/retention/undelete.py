"""Makes a RetainedTenant a tenant again. Until all of it is back, an annotation holds it.

    Creating -> Filling -> Releasing -> Complete

The phase is not stored apart. Each step's last write is what the next phase is read from.
"""

from collections.abc import Mapping
from dataclasses import dataclass

from hangar._api.job import COMPLETE
from hangar._api.tenant import (
    ADOPTED,
    FINALIZER,
    FORMER_ENDPOINT_ANNOTATION,
    RESTORE_ANNOTATION,
    UNDELETING_ANNOTATION,
    Tenant,
    TenantSecret,
)
from hangar._api.tenant_status import TenantStatus
from hangar._controller.operation import Operation, Step
from hangar._features.datastore.connections import DataStores
from hangar._features.encryption.keyrings import Keyrings
from hangar._features.encryption.resource import (
    KEYRING_SECRET,
    KEYS_FINALIZER,
    ROTATE_KEY_ANNOTATION,
    Encryption,
)
from hangar._features.nodes.resource import DISKS_ANNOTATION, NodeSet
from hangar._features.retention import accounts, records
from hangar._features.retention.records import Saved, SavedSecret
from hangar._features.retention.resource import RetainedTenant
from hangar._features.tenant.credentials import RETENTION_FINALIZER
from hangar._kube.model import ObjectMeta, Resource
from hangar._kube.models import Secret
from hangar._kube.objects import pruned
from hangar._storage.base import Driver, Owner, erase_account, owner_of
from hangar._support.errors import Failed, Stalled, Waiting


def is_undeleting(tenant: Tenant, retained: RetainedTenant) -> bool:
    return tenant.annotations.get(UNDELETING_ANNOTATION) == retained.name


@dataclass(eq=False)
class Undelete(Operation):
    datastores: DataStores
    keyrings: Keyrings
    asked: RetainedTenant

    @property
    def retained(self) -> RetainedTenant:
        return self.hub.get(RetainedTenant, self.asked.name) or self.asked

    @property
    def tenant(self) -> Tenant:
        """From the phase Filling on, there is one."""
        tenant = self.hub.get(Tenant, self.asked.spec.tenant)
        assert tenant
        return tenant

    @property
    def phase(self) -> str:
        retained, tenant = self.retained, self.hub.get(Tenant, self.asked.spec.tenant)
        if tenant and is_undeleting(tenant, retained):
            return "Releasing" if tenant.conditions else "Filling"
        return "Creating" if retained.spec.undelete and not retained.is_deleting else COMPLETE

    def steps(self) -> Mapping[str, Step]:
        return {"Creating": self._create, "Filling": self._fill, "Releasing": self._release}

    async def store(self, phase: str, failure: Failed | None = None) -> None:
        return

    async def _drivers(self) -> list[Driver]:
        return [await self.datastores.driver(name) for name in self.asked.spec.data_stores]

    async def _create(self) -> str:
        retained, saved = self.retained, await records.load(self.hub, self.asked.name)
        await self._check_names(saved)
        for driver in await self._drivers():
            is_copied = accounts.is_copied(retained, driver)
            owner = (accounts.copy_owner if is_copied else accounts.original_owner)(retained)
            if not await driver.account_of(owner):
                raise accounts.missing(retained, driver)
        tenant = Tenant(saved.tenant.metadata, saved.tenant.spec)
        # A deletion meanwhile must wait, as the tenant may already have the data.
        tenant.metadata.finalizers = [FINALIZER]
        if retained.spec.restore:
            tenant.annotations.pop(RESTORE_ANNOTATION, None)
        tenant.annotations[UNDELETING_ANNOTATION] = retained.name
        if endpoint := saved.tenant.status.control_plane_endpoint:
            tenant.annotations[FORMER_ENDPOINT_ANNOTATION] = endpoint
        await self.hub.create(tenant)  # Not applied, as a namesake may have appeared meanwhile.
        return "Filling"

    async def _check_names(self, saved: Saved) -> None:
        hub, key, namespace = self.hub, saved.tenant.key, saved.tenant.namespace
        if not await hub.has_namespace(namespace):
            message = f"Namespace {namespace} is gone, or is being deleted. Create it."
            raise Stalled("NamespaceMissing", message, retry_after=0.5)
        in_the_way: list[Resource | None] = [
            hub.get(m, key) for m in (Tenant, NodeSet, Encryption)
        ]
        for part, wanted in saved.secrets.items():
            secret = await hub.read(Secret, f"{key}-{part}")
            if secret and (secret.metadata.owner_references or secret.data != wanted.data):
                in_the_way.append(secret)
        for found in filter(None, in_the_way):
            label = f"{found.KIND.name} {found.key}"
            if found.is_deleting:
                raise Waiting("Deleting", f"Waiting for {label} to go.", retry_after=0.2)
            raise Stalled("NameTaken", f"{label} exists. Delete it first.", retry_after=0.5)

    async def _fill(self) -> str:
        hub, tenant = self.hub, self.tenant
        if await hub.is_going(tenant.key):
            return await self._call_off(tenant)
        saved = await records.load(hub, self.asked.name)
        for driver in await self._drivers():
            await self._give_data(driver, owner_of(tenant))
        for part, secret in saved.secrets.items():
            await self._give_secret(tenant, part, secret)
        await self._give_encryption(tenant, saved.encryption)
        if saved.node_set and not hub.get(NodeSet, tenant.key):
            saved.node_set.annotations.update(pruned({DISKS_ANNOTATION: self.asked.spec.disks}))
            await hub.apply(NodeSet(saved.node_set.metadata, saved.node_set.spec))
        await hub.patch(tenant, {"status": _status_for(tenant, saved.tenant).to_dict()}, "/status")
        return "Releasing"

    async def _call_off(self, tenant: Tenant) -> str:
        """The RetainedTenant has its data again, and the tenant goes as an empty one."""
        retained = self.retained
        for driver in await self._drivers():
            if accounts.is_copied(retained, driver):
                await erase_account(driver, owner_of(tenant))
            else:
                await driver.reclaim(
                    accounts.original_owner(retained), accounts.account_in(retained)
                )
        await self.hub.patch(retained, {"spec": {"undelete": False}})
        await self.hub.annotate(tenant, {UNDELETING_ANNOTATION: None})
        return COMPLETE

    async def _release(self) -> str:
        await self.hub.delete(self.retained)  # First, or it would be undeleted again.
        tenant = await self.hub.annotate(self.tenant, {UNDELETING_ANNOTATION: None})
        message = f"It is back as it was at {self.asked.spec.retained_at[:19]}Z."
        await self.hub.event(tenant, "Undeleted", message)
        return COMPLETE

    async def _give_data(self, driver: Driver, owner: Owner) -> None:
        retained, account = self.retained, accounts.account_in(self.retained)
        if accounts.is_copied(retained, driver):
            if not await driver.account_of(owner):
                await accounts.make_way(self.datastores, driver, account, owner, but=retained.name)
            await accounts.copy_back(retained, driver, await driver.share(owner, account))
        elif not await driver.reclaim(owner, account):
            raise accounts.missing(retained, driver)

    async def _give_secret(self, tenant: Tenant, part: str, saved: SavedSecret) -> None:
        secret = TenantSecret(tenant.owned(part), saved.data, type=saved.type)
        if not await self.hub.read(Secret, secret.key):
            if not saved.owned:
                secret.metadata.owner_references = []
            is_keyring = part == KEYRING_SECRET
            secret.metadata.finalizers = [KEYS_FINALIZER if is_keyring else RETENTION_FINALIZER]
            await self.hub.create(secret)

    async def _give_encryption(self, tenant: Tenant, saved: Encryption | None) -> None:
        """With the provider that has written the data, and its credentials."""
        hub, ring = self.hub, self.keyrings.of(tenant.key)
        if not (ring and (writer := ring.key(ring.writer))):
            return
        wanted = Encryption(
            saved.metadata if saved else ObjectMeta.of(tenant.key), ring.as_spec(saved)
        )
        wanted.annotations.update(pruned({ROTATE_KEY_ANNOTATION: ring.answered}))
        made = hub.get(Encryption, tenant.key) or await hub.apply(wanted)
        reference = (remote := wanted.spec.provider.remote) and remote.secret_ref
        if (
            writer.remote
            and reference
            and not await hub.read(Secret, key := tenant.beside(reference.name))
        ):
            metadata = ObjectMeta.of(key, owner_references=[made.as_owner()])
            await hub.create(Secret(metadata, writer.remote.credentials))


def _status_for(tenant: Tenant, saved: Tenant) -> TenantStatus:
    """What says where the data is, which version wrote it, and what the catalog has put in."""
    before = saved.status
    back = Tenant(tenant.metadata, tenant.spec)
    back.status = TenantStatus(
        storage=before.storage,
        certificates=before.certificates,
        catalog=before.catalog,
        ca_rotation=before.ca_rotation,
    )
    back.status.kubernetes_resources.version.version = before.kubernetes_resources.version.version
    if adopted := saved.last_condition(ADOPTED):
        back.set_condition(adopted)
    back.set_not_ready(Waiting("Starting", "It is coming back."))
    return back.status
