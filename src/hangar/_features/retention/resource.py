"""RetainedTenant."""

from typing import Annotated, Literal

from msgspec import field

from hangar._api import names
from hangar._api.schema import TENANT_COLUMN, Off, Schema, hangar_kind
from hangar._api.tenant import Tenant
from hangar._kube.model import CustomResource, Model, Status, Time

RETENTION_ANNOTATION = f"{names.HANGAR}/retention"
"""On a tenant or its DataStore: how long data is kept once it is deleted or replaced."""
CAPACITY_ANNOTATION = f"{names.HANGAR}/capacity"

Reason = Literal["Deleted", "Migrated", "Restored"]


class RetainedAccount(Model):
    owner: Annotated[str, Schema(description="Who holds the account in the datastore's ledger.")]
    schema: str
    user: str
    prefix: Annotated[str, Schema(default="")] = ""


class RetainedTenantSpec(Model):
    """The manager writes it. Only expiresAt and undelete are for you to change."""

    tenant: Annotated[str, Schema(description="The tenant's namespace and name.")]
    tenant_uid: str = field(name="tenantUID")
    reason: Reason
    retained_at: Time
    expires_at: Annotated[Time, Schema(description="When the data is erased.")]
    account: RetainedAccount
    data_stores: Annotated[
        list[str], Schema(description="The tenant's own DataStore, and then those of overrides.")
    ]
    undelete: Annotated[Off, Schema(description="Whether to make it a tenant again.")] = False
    copied_in: Annotated[
        list[str],
        Schema(
            default=[], description="The DataStores in which the data has an account of its own."
        ),
    ] = []
    restore: Annotated[str, Schema(description="The Restore that replaces the data.")] = ""
    disks: Annotated[str, Schema(description="The ID of its local nodes' disks.")] = ""


class RetainedTenant(CustomResource):
    """A tenant as it was before a deletion, a migration or a restore. Deleting this erases it."""

    KIND = hangar_kind("RetainedTenant", namespaced=False)
    COLUMNS = {
        **TENANT_COLUMN,
        "Reason": ("string", ".spec.reason"),
        "Expires": ("string", ".spec.expiresAt"),
    }

    spec: RetainedTenantSpec
    status: Status = field(default_factory=Status)

    def precedes_restore_of(self, tenant: Tenant) -> bool:
        """Whether the restore that holds the tenant, or one of its name, would go back to this."""
        return (
            self.spec.tenant_uid == tenant.uid
            and self.spec.restore == tenant.awaited_restore != ""
        )


def by_uid(retained: RetainedTenant) -> list[str]:
    """An index, by the tenant that it was and by the owner of its account."""
    return [retained.spec.tenant_uid, retained.spec.account.owner]


def by_datastore(retained: RetainedTenant) -> list[str]:
    return retained.spec.data_stores
