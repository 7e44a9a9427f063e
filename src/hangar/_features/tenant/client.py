"""How the manager reaches a tenant's own API."""

import asyncio
import itertools
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from datetime import timedelta

from hangar._api import names
from hangar._api.tenant import TenantSecret
from hangar._controller.hub import HubClient
from hangar._features.tenant import credentials
from hangar._features.tenant.credentials import Data
from hangar._kube.client import Client
from hangar._kube.kubeconfig import Access
from hangar._kube.verbs import ApiError, Unreachable
from hangar._pki import lineage
from hangar._runtime.base import Runtime
from hangar._support.address import Address
from hangar._support.errors import Waiting
from hangar._workload import Port

_MAX_ANSWER_BYTES = 8 * 2**20


def data_of(hub: HubClient, key: str, part: str) -> Data:
    """Of one of the tenant's Secrets. It is empty if that is missing."""
    secret = hub.get(TenantSecret, f"{key}-{part}")
    return secret.data if secret else {}


def ca_of(hub: HubClient, key: str) -> Data:
    return _usable(data_of(hub, key, credentials.CA))


def _usable(held: Data) -> Data:
    try:
        return credentials.ROOTS[credentials.CA].complete(held)
    except ValueError as error:
        raise Waiting("Starting", "Waiting for the tenant to have a usable CA.") from error


def _access(address: Address, held: Data) -> Access:
    ca = _usable(held)
    pair = credentials.authority_in(ca).issue(credentials.MANAGER, validity=timedelta(hours=1))
    trusted = lineage.trusted(ca)
    return Access(address.url, trusted, pair.certificate, pair.key, server_name="localhost")


@asynccontextmanager
async def connect_to_replicas(
    hub: HubClient, runtime: Runtime, key: str, ports: Sequence[Port]
) -> AsyncIterator[dict[str, list[Client]]]:
    """By the name of each port, a client for every replica that serves."""
    name, held = names.tenant_workload(key), data_of(hub, key, credentials.CA)
    serving = [replica for replica in runtime.status(name).replicas if replica.address]
    clients: dict[str, list[Client]] = {port.name: [] for port in ports}
    async with AsyncExitStack() as stack:
        access: Access | None = None
        for replica, port in itertools.product(serving, ports):
            address = await stack.enter_async_context(runtime.dial(name, replica, port))
            access = access or await asyncio.to_thread(_access, address, held)
            client = Client(access._replace(server=address.url), 4, _MAX_ANSWER_BYTES)
            clients[port.name].append(await stack.enter_async_context(client))
        yield clients


@asynccontextmanager
async def connect(
    hub: HubClient, runtime: Runtime, key: str, reason: str = "Bootstrapping", connections: int = 4
) -> AsyncIterator[Client]:
    """An error of the tenant's API comes out as Waiting with that reason."""
    try:
        async with runtime.reach(names.tenant_workload(key)) as address:
            access = await asyncio.to_thread(_access, address, data_of(hub, key, credentials.CA))
            async with Client(access, connections, _MAX_ANSWER_BYTES) as client:
                yield client
    except (ApiError, Unreachable) as error:
        message = f"Waiting for the tenant's API: {error}."
        raise Waiting(reason, message, retry_after=0.5) from error


async def serves_name(hub: HubClient, runtime: Runtime, key: str, name: str) -> bool:
    """Whether its API server answers, with a certificate for that host name."""
    with suppress(ApiError, Unreachable):
        async with runtime.reach(names.tenant_workload(key)) as address:
            access = _access(address, data_of(hub, key, credentials.CA))
            async with Client(access._replace(server_name=name), 1) as client:
                await client.text("/livez/ping")
                return True
    return False
