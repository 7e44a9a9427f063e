"""Reaching a tenant's API from the user's machine."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import urlsplit

from hangar._api import names
from hangar._api.tenant import SLEEP_ANNOTATION, Tenant
from hangar._client.session import Session
from hangar._kube import kubeconfig, proxies
from hangar._kube.models import EndpointSlice, Pod, Service
from hangar._support.errors import HangarError


def is_internal(session: Session, tenant: Tenant) -> bool:
    """Whether its endpoint is a ClusterIP, which only the hub's own pods and nodes reach."""
    if not (session.external_hub and (service := session.hub.read(Service, tenant.key))):
        return False
    return urlsplit(session.admin_access(tenant).server).hostname in service.spec.cluster_ips


def _serves(pod: Pod) -> bool:
    ready = [container.name for container in pod.status.container_statuses if container.ready]
    return "kube-apiserver" in ready and not pod.is_deleting


def _far_end(session: Session, tenant: Tenant) -> tuple[str, int]:
    """A pod and a port. For a tenant that sleeps it is a gateway's, which must see the traffic."""
    for family in ("ipv4", "ipv6") if SLEEP_ANNOTATION in tenant.annotations else ():
        led = session.hub.read(EndpointSlice, f"{tenant.key}.gateway-{family}")
        if led and led.endpoints and led.ports:
            pod = led.endpoints[0].target_ref
            return f"{pod.namespace}/{pod.name}", led.ports[0].port
    selector, service = (
        f"{names.NAME_LABEL}={tenant.name}",
        tenant.status.kubernetes_resources.service,
    )
    ready = list(
        filter(_serves, session.hub.read_all(Pod, tenant.namespace, labelSelector=selector))
    )
    if not (ready and service):
        raise HangarError(
            f"{tenant.title} has no ready pod. See `hangar describe {tenant.short_name}`."
        )
    return ready[0].key, service.port


@contextmanager
def _tunnelled(session: Session, tenant: Tenant) -> Iterator[kubeconfig.Access]:
    # These are slow to import, and the embedded hub needs no tunnel.
    import asyncio

    from hangar._kube.client import Client
    from hangar._kube.tunnel import Tunnel

    name, (pod, port) = tenant.short_name, _far_end(session, tenant)

    async def connect() -> tuple[Client, Tunnel]:
        hub = Client(session.hub_access, connections=0)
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
def access(session: Session, tenant: Tenant) -> Iterator[kubeconfig.Access]:
    if is_internal(session, tenant):
        with _tunnelled(session, tenant) as through:
            yield through
    else:
        found = session.admin_access(tenant)
        proxy = proxies.from_environment(found.server) if session.external_hub else ""
        yield found._replace(proxy=proxy)
