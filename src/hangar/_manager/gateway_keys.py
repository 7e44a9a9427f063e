"""The gateways' keys on a cluster, in two Secrets, of which they may read one."""

from hangar._api import names
from hangar._kube.client import Client
from hangar._kube.objects import SECRET, encode_data, secret_data
from hangar._pki import keys
from hangar._pki.certificates import YEAR, Authority, Identity
from hangar._plan.attendance import Entrance
from hangar._plan.credentials import pair_in
from hangar._support.address import Address
from hangar._support.errors import HangarError


async def ensure(hub: Client, namespace: str, address: Address) -> Entrance:
    key = f"{namespace}/{names.GATEWAY}"
    if not (secret := await hub.get(SECRET, f"{key}-ca")):
        pair = Authority.create(f"{names.GATEWAY}-ca", years=50).pair
        data = encode_data({"tls.crt": pair.certificate, "tls.key": pair.key})
        secret = await hub.create(SECRET, SECRET.new(f"{key}-ca", data=data))
    try:
        authority = Authority(pair_in(secret_data(secret), "tls"))
    except ValueError as error:
        raise HangarError(
            f"Secret {key}-ca is unusable: {error}. Delete it for a new CA."
        ) from error
    held = secret_data(await hub.get(SECRET, key))
    hosts = frozenset([address.host, f"{names.GATEWAY}.{namespace}.svc"])
    identity, pair = Identity(names.GATEWAY, hosts=hosts), pair_in(held, "tls")
    if authority.fault(pair, identity):
        pair = authority.issue(identity, validity=10 * YEAR)
    proxy_key = held.get("proxy.key") or keys.private_pem(keys.generate())
    wanted = {"tls.crt": pair.certificate, "tls.key": pair.key, "proxy.key": proxy_key}
    if wanted != held:
        await hub.apply(SECRET, SECRET.new(key, data=encode_data(wanted)))
    return Entrance(address, authority.pair.certificate, proxy_key)
