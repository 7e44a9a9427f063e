"""A provider's kubeconfig for each tenant, as Secrets in the hub."""

import json
from contextlib import suppress
from datetime import datetime, timedelta

from hangar._api import names
from hangar._controllers.context import Context
from hangar._kube import kubeconfig
from hangar._kube.client import Client
from hangar._kube.informer import Informer
from hangar._kube.objects import (
    SECRET,
    SERVICE_ACCOUNT,
    Object,
    annotations_of,
    encode_data,
    key_of,
    secret_data,
)
from hangar._kube.verbs import ApiError, Request
from hangar._plan import ca_rotation, catalog, credentials
from hangar._plan.catalog import Entry
from hangar._support import clock, yamltext
from hangar._support.errors import BadInput, Stalled, Waiting

LIFETIME = timedelta(days=90)
_TENANT = f"{names.HANGAR}/tenant"
_ACCOUNT = f"{names.HANGAR}/service-account-uid"
_RENEW_AT = f"{names.HANGAR}/renew-at"


def tenant_of(secret: Object) -> str:
    return annotations_of(secret).get(_TENANT, "")


def _key(entry: Entry, tenant: str) -> str:
    return f"{entry.spec.credentials_namespace}/{entry.name}.{tenant.replace('/', '.')}"


class Credentials:
    def __init__(self, context: Context) -> None:
        self.secrets = Informer(context.hub, SECRET, f"{names.CATALOG_LABEL},{_TENANT}-credential")
        self._context = context

    def _token(self, entry: Entry, tenant: str) -> str:
        """Unless it needs replacing."""
        secret = self.secrets.get(_key(entry, tenant))
        signer = secret_data(
            self._context.secrets.get(f"{tenant}-{credentials.SERVICE_ACCOUNT_KEY}")
        )
        with suppress(KeyError, TypeError, ValueError):
            token = secret_data(secret)["token"]
            is_young = clock.now() < datetime.fromisoformat(annotations_of(secret)[_RENEW_AT])
            if is_young and ca_rotation.has_signed(signer["sa.key"], token):
                return token.decode()
        return ""

    def _data(self, tenant: str, token: str) -> dict[str, str]:
        admin = secret_data(self._context.secrets.get(f"{tenant}-{credentials.ADMIN}"))
        try:
            access = kubeconfig.parse(admin["admin.conf"], tenant)
        except (BadInput, KeyError) as error:
            raise Waiting("Starting", "Waiting for the tenant's certificates.") from error
        config = kubeconfig.build(access, cluster=tenant, user="provider", context=tenant)
        config["users"][0]["user"] = {"token": token}
        return encode_data({"kubeconfig": yamltext.dump(config).encode(), "token": token.encode()})

    def are_current(self, entry: Entry, tenant: str) -> bool:
        if not entry.spec.permissions:
            return True
        token, held = self._token(entry, tenant), self.secrets.get(_key(entry, tenant))
        return bool(token) and held["data"] == self._data(tenant, token)

    async def ensure(self, client: Client, entry: Entry, tenant: str) -> None:
        if not entry.spec.permissions:
            return
        account = await client.get(SERVICE_ACCOUNT, catalog.account_of(entry.name))
        if not account:
            raise Waiting("Projecting", "Waiting for its ServiceAccount.", retry_after=0.5)
        marks = annotations_of(self.secrets.get(key := _key(entry, tenant)))
        if marks.get(_ACCOUNT) != account["metadata"]["uid"] or not (
            token := self._token(entry, tenant)
        ):
            asked = json.dumps({"spec": {"expirationSeconds": int(LIFETIME.total_seconds())}})
            path = f"{SERVICE_ACCOUNT.path(key_of(account))}/token"
            issued = (await client.send(Request("POST", path, asked.encode())))["status"]
            life = datetime.fromisoformat(issued["expirationTimestamp"]) - clock.now()
            token, marks = (
                issued["token"],
                {_RENEW_AT: clock.timestamp(clock.now() + life * 2 / 3)},
            )
        elif self.are_current(entry, tenant):
            return
        metadata = {
            "labels": {names.CATALOG_LABEL: entry.name, f"{_TENANT}-credential": "true"},
            "annotations": marks | {_TENANT: tenant, _ACCOUNT: account["metadata"]["uid"]},
        }
        secret = SECRET.new(key, metadata, data=self._data(tenant, token))
        try:
            self.secrets.remember(await self._context.hub.apply(SECRET, secret))
        except ApiError as error:
            if error.code not in (403, 404):
                raise
            raise Stalled("HubRefused", f"Its Secret cannot be written: {error}.") from error

    async def drop_others(self, tenant: str, wanted: dict[str, Entry]) -> None:
        kept = {
            _key(entry, tenant)
            for entry in wanted.values()
            if entry.spec.permissions or entry.fault
        }
        for key, secret in list(self.secrets.objects.items()):
            if tenant_of(secret) == tenant and key not in kept:
                await self._context.hub.delete(SECRET, key, secret["metadata"]["uid"])
