"""Reaching a tenant's API from the user's machine."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from hangar._api import names
from hangar._client.session import Session
from hangar._kube import kubeconfig
from hangar._kube.objects import POD, SERVICE, Object, dig, is_deleting, key_of
from hangar._support.errors import HangarError


def is_internal(session: Session, tenant: Object) -> bool:
    """Whether its endpoint is a ClusterIP, which only the hub's own pods and nodes reach."""
    if not session.external_hub:
        return False
    service = session.hub.get(SERVICE, key_of(tenant))
    host = session.admin_access(tenant).server.removeprefix("https://").rpartition(":")[0]
    return host.strip("[]") in dig(service, "spec.clusterIPs", [])


def _serves(pod: Object) -> bool:
    ready = [c["name"] for c in dig(pod, "status.containerStatuses", []) if c["ready"]]
    return "kube-apiserver" in ready and not is_deleting(pod)


@contextmanager
def _tunnelled(session: Session, tenant: Object) -> Iterator[kubeconfig.Access]:
    import asyncio

    from hangar._kube.client import Client
    from hangar._kube.tunnel import Tunnel

    metadata, name = tenant["metadata"], names.short(key_of(tenant))
    selector = f"{names.NAME_LABEL}={metadata['name']}"
    pods = session.hub.list(POD, metadata["namespace"], labelSelector=selector)["items"]
    if not (ready := list(filter(_serves, pods))):
        raise HangarError(f"Tenant {name} has no ready pod. See `hangar describe {name}`.")
    port = tenant["status"]["kubernetesResources"]["service"]["port"]

    async def connect() -> tuple[Client, Tunnel]:
        hub = Client(kubeconfig.load(session.hub_kubeconfig), connections=0)
        return hub, await Tunnel(hub, key_of(ready[0]), port).open()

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
