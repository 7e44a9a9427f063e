"""The path route has no kind of its own. An annotation on the tenant asks for it."""

from hangar._api import names
from hangar._api.tenant import Tenant
from hangar._support import flags

GATEWAY_PATH_ANNOTATION = f"{names.HANGAR}/gateway-path"


def trusts_gateway(tenant: Tenant) -> bool:
    """Whether it has asked to believe the gateway about who calls."""
    return tenant.annotations.get(GATEWAY_PATH_ANNOTATION, "").lower() == "true"


def has_own_headers(tenant: Tenant) -> bool:
    """A client could send those, and the gateway would pass them on under its certificate."""
    named = (flags.flag_name(flag) or "" for flag in tenant.deployment.extra_args.api_server)
    return any(name.startswith("requestheader-") and "-headers" in name for name in named)
