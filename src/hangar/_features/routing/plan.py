"""What the gateway is told of a tenant, and whether the tenant trusts it."""

from datetime import timedelta
from typing import NamedTuple

from hangar._api import names
from hangar._api.tenant import Tenant
from hangar._features.routing.resource import has_own_headers, trusts_gateway
from hangar._features.tenant import credentials
from hangar._features.tenant.credentials import Data
from hangar._pki import keys
from hangar._pki.certificates import Authority, Identity, KeyPair
from hangar._support.address import Address
from hangar._workload import WorkloadStatus

_PROXY_VALIDITY = timedelta(days=1)


class GatewayEndpoint(NamedTuple):
    """The gateway, as the manager knows it."""

    address: Address
    ca: bytes
    proxy_key: bytes

    def __repr__(self) -> str:
        return f"GatewayEndpoint({self.address})"


def trusted_key(tenant: Tenant, gateway: GatewayEndpoint | None) -> str:
    """The ID of the gateway's key, if the tenant is to trust that."""
    trusts = trusts_gateway(tenant) and not has_own_headers(tenant)
    return keys.key_id(gateway.proxy_key) if gateway and trusts else ""


def proxy_name(key_id: str) -> str:
    """A certificate cannot be revoked, but a tenant can stop believing its name."""
    return f"{names.GATEWAY}-{key_id}"


def proxy_certificate(
    tenant: Tenant, front_proxy_ca: Data, gateway: GatewayEndpoint, workload: WorkloadStatus
) -> str:
    held = workload.route.proxy_certificate if workload.route else ""
    # Until then, old replicas may heed headers that the spec no longer names.
    is_rolled = (
        tenant.status.observed_generation == tenant.metadata.generation and workload.rolled_out
    )
    if not (
        (key_id := trusted_key(tenant, gateway)) and (held or is_rolled or not workload.replicas)
    ):
        return ""
    authority = Authority(credentials.pair_in(front_proxy_ca, "front-proxy-ca"))
    identity, key = Identity(proxy_name(key_id)), gateway.proxy_key
    if not authority.fault(KeyPair(held.encode(), key), identity):
        return held
    return authority.certify(identity, keys.load(key), _PROXY_VALIDITY).certificate.decode()
