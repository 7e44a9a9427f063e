"""What is kept of a tenant after a deletion, a migration or a restore, and for how long."""

from contextlib import suppress

from hangar._api.datastore import DataStore
from hangar._api.tenant import Tenant
from hangar._features.pool.resource import STARTING, TEMPORARY_LABEL, WARM, pool_state
from hangar._features.retention.resource import RETENTION_ANNOTATION
from hangar._support import duration
from hangar._support.digest import digest

DEFAULT_SECONDS = 24 * 3600
_MAX_SECONDS = 10 * 365 * 24 * 3600


def is_disposable(tenant: Tenant) -> bool:
    return pool_state(tenant) in (STARTING, WARM) or TEMPORARY_LABEL in tenant.labels


def seconds(tenant: Tenant, datastore: DataStore | None) -> float:
    if is_disposable(tenant):
        return 0
    for resource in filter(None, (tenant, datastore)):
        with suppress(KeyError, ValueError):  # A typing slip must not cost the data.
            return min(duration.seconds(resource.annotations[RETENTION_ANNOTATION]), _MAX_SECONDS)
    return DEFAULT_SECONDS


def outlives_deletion(tenant: Tenant, datastore: DataStore | None) -> bool:
    """Whether it is to leave a RetainedTenant."""
    has_data = tenant.status.storage.setup.schema and tenant.has_certificates
    return bool(has_data and seconds(tenant, datastore)) and not tenant.keeps_data


def name_for(tenant: Tenant, occasion: str = "") -> str:
    return f"{tenant.key.replace('/', '.')}.{digest([tenant.uid, occasion])[:8]}"
