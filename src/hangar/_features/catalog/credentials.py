"""A provider's kubeconfig for each tenant, as Secrets in the hub."""

import json
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime, timedelta

from hangar._api import names
from hangar._controller.hub import HubClient
from hangar._features.catalog import plan
from hangar._features.catalog.plan import Entry
from hangar._features.catalog.resource import CATALOG_LABEL
from hangar._features.tenant.client import data_of
from hangar._features.tenant.credentials import ADMIN, SERVICE_ACCOUNT_KEY
from hangar._kube import kubeconfig
from hangar._kube.client import Client
from hangar._kube.model import ObjectMeta
from hangar._kube.models import Secret, ServiceAccount
from hangar._kube.verbs import ApiError, Request
from hangar._pki import keys
from hangar._support import clock, yamltext
from hangar._support.errors import BadInput, Stalled, Waiting

LIFETIME = timedelta(days=90)
_TENANT = f"{names.HANGAR}/tenant"
_ACCOUNT = f"{names.HANGAR}/service-account-uid"
_RENEW_AT = f"{names.HANGAR}/renew-at"


class ProviderSecret(Secret):
    SELECTOR = f"{CATALOG_LABEL},{_TENANT}-credential"

    @property
    def tenant(self) -> str:
        return self.annotations.get(_TENANT, "")


def _key(entry: Entry, tenant: str) -> str:
    return f"{entry.spec.credentials_namespace}/{entry.name}.{tenant.replace('/', '.')}"


def _usable_token(hub: HubClient, secret: ProviderSecret | None) -> bytes:
    """Empty if it needs replacing."""
    with suppress(KeyError, TypeError, ValueError):
        if secret and clock.now() < datetime.fromisoformat(secret.annotations[_RENEW_AT]):
            signer = data_of(hub, secret.tenant, SERVICE_ACCOUNT_KEY)["sa.key"]
            return secret.data["token"] * keys.has_signed(signer, secret.data["token"])
    return b""


def _data(hub: HubClient, tenant: str, token: bytes) -> dict[str, bytes]:
    try:
        access = kubeconfig.parse(data_of(hub, tenant, ADMIN)["admin.conf"], tenant)
    except (BadInput, KeyError) as error:
        raise Waiting("Starting", "Waiting for the tenant's certificates.") from error
    config = kubeconfig.build(access, cluster=tenant, user="provider", context=tenant)
    config["users"][0]["user"] = {"token": token.decode()}
    return {"kubeconfig": yamltext.dump(config).encode(), "token": token}


def are_current(hub: HubClient, entry: Entry, tenant: str) -> bool:
    if not entry.spec.permissions:
        return True
    with suppress(Waiting):
        token = _usable_token(hub, secret := hub.get(ProviderSecret, _key(entry, tenant)))
        return bool(secret and token and secret.data == _data(hub, tenant, token))
    return False


async def ensure(hub: HubClient, client: Client, entry: Entry, tenant: str) -> None:
    if not entry.spec.permissions:
        return
    if not (account := await client.read(ServiceAccount, plan.account_of(entry.name))):
        raise Waiting("Projecting", "Waiting for its ServiceAccount.", retry_after=0.5)
    secret = hub.get(ProviderSecret, key := _key(entry, tenant))
    marks = secret.annotations if secret else {}
    if marks.get(_ACCOUNT) != account.uid or not (token := _usable_token(hub, secret)):
        asked = json.dumps({"spec": {"expirationSeconds": int(LIFETIME.total_seconds())}})
        request = Request("POST", f"{account.KIND.path(account.key)}/token", asked.encode())
        issued = (await client.send(request))["status"]
        life = datetime.fromisoformat(issued["expirationTimestamp"]) - clock.now()
        token, marks = (
            issued["token"].encode(),
            {_RENEW_AT: clock.timestamp(clock.now() + life * 2 / 3)},
        )
    metadata = ObjectMeta.of(
        key,
        labels={CATALOG_LABEL: entry.name, f"{_TENANT}-credential": "true"},
        annotations=marks | {_TENANT: tenant, _ACCOUNT: account.uid},
    )
    try:
        await hub.ensure(ProviderSecret(metadata, _data(hub, tenant, token)), secret, apply=True)
    except ApiError as error:
        if error.code not in (403, 404):
            raise
        raise Stalled("HubRefused", f"Its Secret cannot be written: {error}.") from error


def _tenant_of(secret: ProviderSecret) -> list[str]:
    return [secret.tenant]


async def drop_others(hub: HubClient, tenant: str, wanted: Iterable[Entry]) -> None:
    kept = {_key(entry, tenant) for entry in wanted if entry.spec.permissions or entry.fault}
    for secret in hub.by_index(ProviderSecret, _tenant_of, tenant):
        if secret.key not in kept:
            await hub.delete(secret)
