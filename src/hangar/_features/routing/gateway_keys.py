"""The gateways' keys on a cluster, in two Secrets, of which they may read one."""

import asyncio
from contextlib import suppress

from hangar._api import names
from hangar._api.tenant import Tenant
from hangar._controller.hub import HubClient
from hangar._features.routing.controller import Routing
from hangar._features.routing.plan import GatewayEndpoint
from hangar._features.routing.resource import trusts_gateway
from hangar._features.tenant.credentials import pair_in
from hangar._kube.model import ObjectMeta
from hangar._kube.models import Secret
from hangar._pki import keys
from hangar._pki.certificates import YEAR, Authority, Identity
from hangar._support.address import Address
from hangar._support.errors import HangarError

_CHECK_SECONDS = 5


async def follow(hub: HubClient, routing: Routing) -> None:
    """Makes a new key whenever the Secret has lost its own, and has tenants trust that."""
    while before := routing.gateway:
        await asyncio.sleep(_CHECK_SECONDS)
        with suppress(HangarError):  # The hub is away.
            routing.gateway = await ensure(hub, before.address)
        for tenant in filter(
            trusts_gateway, hub.list(Tenant) if routing.gateway != before else ()
        ):
            hub.requeue(Tenant, tenant.key)


async def ensure(hub: HubClient, address: Address) -> GatewayEndpoint:
    key = f"{hub.options.namespace}/{names.GATEWAY}"
    if not (secret := await hub.read(Secret, f"{key}-ca")):
        pair = Authority.create(f"{names.GATEWAY}-ca", years=50).pair
        data = {"tls.crt": pair.certificate, "tls.key": pair.key}
        secret = await hub.create(Secret(ObjectMeta.of(f"{key}-ca"), data))
    try:
        authority = Authority(pair_in(secret.data, "tls"))
    except ValueError as error:
        raise HangarError(
            f"Secret {key}-ca is unusable: {error}. Delete it for a new CA."
        ) from error
    held = current.data if (current := await hub.read(Secret, key)) else {}
    hosts = frozenset([address.host, f"{names.GATEWAY}.{hub.options.namespace}.svc"])
    identity, pair = Identity(names.GATEWAY, hosts=hosts), pair_in(held, "tls")
    if authority.fault(pair, identity):
        pair = authority.issue(identity, validity=10 * YEAR)
    proxy_key = held.get("proxy.key") or keys.private_pem(keys.generate())
    wanted = {"tls.crt": pair.certificate, "tls.key": pair.key, "proxy.key": proxy_key}
    await hub.ensure(Secret(ObjectMeta.of(key), wanted), current)
    return GatewayEndpoint(address, authority.pair.certificate, proxy_key)
