"""Lets go of a tenant's irreplaceable Secrets once they are retained, or need not be.

Deleting a namespace, or a tenant in the foreground, deletes them before the tenant's finalizer
has run. So they have a finalizer too.
"""

from collections.abc import Iterable

from hangar._api.tenant import FINALIZER, Tenant, TenantSecret, tenant_labelled_on
from hangar._controller.reconciler import Reconciler, Result
from hangar._controller.watches import Watch, watches
from hangar._features.tenant.credentials import IRREPLACEABLE, RETENTION_FINALIZER


class SecretFinalizerReconciler(Reconciler[TenantSecret]):
    kind = TenantSecret
    name = "secret-finalizer"

    def predicate(self, secret: TenantSecret) -> object:
        return secret.uid, secret.is_deleting

    def manages(self, secret: TenantSecret) -> bool:
        return RETENTION_FINALIZER in secret.metadata.finalizers

    def watches(self) -> Iterable[Watch]:
        yield watches(
            Tenant, lambda t: [f"{t.key}-{part}" for part in IRREPLACEABLE], self._is_ours
        )

    def _is_ours(self, tenant: Tenant | None) -> bool:
        return bool(
            tenant and FINALIZER in tenant.metadata.finalizers and self.hub.manages(tenant)
        )

    async def reconcile(self, secret: TenantSecret) -> Result:
        key = tenant_labelled_on(secret)
        is_its_own = secret.key.removeprefix(f"{key}-") in IRREPLACEABLE
        needed = is_its_own and self._is_ours(self.hub.get(Tenant, key))
        if not needed or (secret.is_deleting and not await self.hub.is_going(key)):
            await self.hub.set_finalizer(secret, RETENTION_FINALIZER, present=False)
        return Result()
