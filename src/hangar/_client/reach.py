"""Reaching a tenant's API from the user's machine."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from hangar._api import names
from hangar._client.session import Session
from hangar._kube import kubeconfig
from hangar._kube.objects import (
    ENDPOINT_SLICE,
    POD,
    SERVICE,
    Object,
    annotations_of,
    dig,
    is_deleting,
    key_of,
)
from hangar._support.errors import HangarError


def is_internal(session: Session, tenant: Object) -> bool:
    """Whether its endpoint is a ClusterIP, which only the hub's own pods and nodes reach."""
    if not session.external_hub:
        return False
    service = session.hub.get(SERVICE, key_of(tenant))
    host = session.admin_access(tenant).server.removeprefix("https://").rpartition(":")[0]
    return host.strip("[]") in dig(service, "spec.clusterIPs", [])


def through_gateway(tenant: Object, access: kubeconfig.Access, via: str) -> kubeconfig.Access:
    if not (gateway := dig(tenant, "status.gateway")):
        raise HangarError(
            f"No gateway serves tenant {names.short(key_of(tenant))}. "
            "Install the chart with gateway.enabled."
        )
    server = f"https://{gateway['endpoint']}"
    if via == "sni":
        return access._replace(server=server, server_name=names.server_name(key_of(tenant)))
    path = names.gateway_path(key_of(tenant))
    return access._replace(server=server + path, ca=gateway["caBundle"].encode())


def _serves(pod: Object) -> bool:
    ready = [c["name"] for c in dig(pod, "status.containerStatuses", []) if c["ready"]]
    return "kube-apiserver" in ready and not is_deleting(pod)


def _far_end(session: Session, tenant: Object) -> tuple[str, int]:
    """A pod and a port. For a tenant that sleeps it is a gateway's, which must see the traffic."""
    metadata, name = tenant["metadata"], names.short(key_of(tenant))
    for family in ("ipv4", "ipv6") if names.SLEEP_ANNOTATION in annotations_of(tenant) else ():
        led = session.hub.get(ENDPOINT_SLICE, f"{key_of(tenant)}.gateway-{family}")
        for endpoint in led.get("endpoints") or []:
            return "{namespace}/{name}".format_map(endpoint["targetRef"]), led["ports"][0]["port"]
    selector = f"{names.NAME_LABEL}={metadata['name']}"
    pods = session.hub.list(POD, metadata["namespace"], labelSelector=selector)["items"]
    if not (ready := list(filter(_serves, pods))):
        raise HangarError(f"Tenant {name} has no ready pod. See `hangar describe {name}`.")
    return key_of(ready[0]), tenant["status"]["kubernetesResources"]["service"]["port"]


@contextmanager
def _tunnelled(session: Session, tenant: Object) -> Iterator[kubeconfig.Access]:
    import asyncio

    from hangar._kube.client import Client
    from hangar._kube.tunnel import Tunnel

    name, (pod, port) = names.short(key_of(tenant)), _far_end(session, tenant)

    async def connect() -> tuple[Client, Tunnel]:
        hub = Client(kubeconfig.load(session.hub_kubeconfig), connections=0)
        return hub, await Tunnel(hub, pod, port).open()

    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    hub, tunnel = asyncio.run_coroutine_threadsafe(connect(), loop).result()
    try:
        yield session.admin_access(tenant)._replace(server=tunnel.address.url)
    finally:
        asyncio.run_coroutine_threadsafe(hub.close(), loop).result()
        if tunnel.refusal:
            raise HangarError(
                f"Tenant {name} has only a ClusterIP, and forwarding a port to its pod fails "
                f"with status {tunnel.refusal.code}. You need the right to pods/portforward."
            )


@contextmanager
def access(session: Session, tenant: Object) -> Iterator[kubeconfig.Access]:
    if is_internal(session, tenant):
        with _tunnelled(session, tenant) as through:
            yield through
    else:
        yield session.admin_access(tenant)
