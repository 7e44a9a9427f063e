"""The annotation that has a tenant record its requests."""

from hangar._api import names
from hangar._api.tenant import Tenant
from hangar._support import flags

RECORD_ANNOTATION = f"{names.HANGAR}/record-requests"
RECORDING = {RECORD_ANNOTATION: "true"}


def has_own_audit_log(tenant: Tenant) -> bool:
    given = filter(None, map(flags.flag_name, tenant.deployment.extra_args.api_server))
    return any(name.startswith("audit-") for name in given)


def records_requests(tenant: Tenant) -> bool:
    return tenant.is_switched_on(RECORD_ANNOTATION) and not has_own_audit_log(tenant)
