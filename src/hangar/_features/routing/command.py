"""What `kubeconfig --via` and `rotate --system gateway key` do."""

from hangar._api import names
from hangar._api.tenant import Tenant
from hangar._client import waiting
from hangar._client.session import Session
from hangar._features.routing.resource import (
    GATEWAY_PATH_ANNOTATION,
    has_own_headers,
    trusts_gateway,
)
from hangar._kube.kubeconfig import Access
from hangar._kube.models import Secret
from hangar._pki import keys
from hangar._support.errors import BadInput, HangarError

_KEY = "proxy.key"


def through_gateway(tenant: Tenant, access: Access, via: str) -> Access:
    if not (gateway := tenant.status.gateway):
        raise HangarError(
            f"No gateway serves tenant {tenant.short_name}. "
            "Install the chart with gateway.enabled."
        )
    server = f"https://{gateway.endpoint}"
    if via == "sni":
        return access._replace(server=server, server_name=names.server_name(tenant.key))
    path = names.gateway_path(tenant.key)
    return access._replace(server=server + path, ca=gateway.ca_bundle.encode())


def _trusted_key(tenant: Tenant) -> str:
    return tenant.status.gateway.trusted_key if tenant.status.gateway else ""


def ask_for_path(session: Session, tenant: Tenant) -> None:
    """Has the tenant trust the gateway, and waits until it does."""
    if has_own_headers(tenant) or (trusts_gateway(tenant) and _trusted_key(tenant)):
        return
    session.say(
        f"{tenant.title} now trusts the gateway to say who calls, which rolls it. "
        f"To end that, remove its annotation {GATEWAY_PATH_ANNOTATION}."
    )
    session.hub.annotate(tenant, {GATEWAY_PATH_ANNOTATION: "true"})
    waiting.until(session, Tenant, tenant.key, _trusted_key, heed_stalls=True)


def _replace_in_home(session: Session) -> bytes:
    session.tenants()  # It says if there is no hub.
    (path := session.home.pki / "gateway" / _KEY).unlink(missing_ok=True)
    session.prepare(force=True)
    return path.read_bytes()


def _replace_on_cluster(session: Session, namespace: str) -> bytes:
    if not (secret := session.hub.read(Secret, key := f"{namespace}/{names.GATEWAY}")):
        raise BadInput(f"There is no Secret {key}. Give the chart's namespace with --namespace.")
    session.hub.change(secret, {"data": {_KEY: None}})
    return waiting.until(session, Secret, key, lambda now: _KEY in now.data).data[_KEY]


def replace_key(session: Session, namespace: str) -> None:
    """Returns once no tenant trusts the old one."""
    made = (
        _replace_on_cluster(session, namespace)
        if session.external_hub
        else _replace_in_home(session)
    )
    harmless = "", keys.key_id(made)
    for tenant in session.tenants() if session.waits else ():
        if _trusted_key(tenant) not in harmless and not tenant.is_deleting:
            waiting.until(session, Tenant, tenant.key, lambda now: _trusted_key(now) in harmless)
    session.say(
        f"The gateway has a new key{', and no tenant trusts the old one' * session.waits}."
    )
