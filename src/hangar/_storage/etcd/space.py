"""How full an etcd is, and getting room back."""

import aiohttp
from prometheus_client.parser import text_string_to_metric_families

from hangar._storage.base import Settings, Usage
from hangar._storage.etcd.admin import Admin, alarm_name
from hangar._storage.etcd.connection import CALL_SECONDS, Login
from hangar._support import tls

_QUOTA = "etcd_server_quota_backend_bytes"


async def _quota(settings: Settings, endpoint: str) -> int | None:
    """Before 3.6, only its metrics tell."""
    own = settings.client
    context = tls.client_context(settings.ca.certificate, own.certificate, own.key)
    timeout = aiohttp.ClientTimeout(CALL_SECONDS)
    try:
        async with (
            aiohttp.ClientSession(timeout=timeout) as session,
            session.get(f"https://{endpoint}/metrics", ssl=context) as answer,
        ):
            lines = [line for line in (await answer.text()).split("\n") if line.startswith(_QUOTA)]
    except (aiohttp.ClientError, TimeoutError):
        return None
    families = text_string_to_metric_families("\n".join(lines))
    return next((int(family.samples[0].value) for family in families), None)


def _admin(settings: Settings, endpoint: str) -> Admin:
    return Admin(endpoint, Login(settings.ca.certificate, settings.client))


async def usage(settings: Settings, endpoint: str) -> Usage:
    async with _admin(settings, endpoint) as member:
        status, alarms = await member.status(), await member.alarms()
    quota = await _quota(settings, endpoint)
    is_full = "NOSPACE" in map(alarm_name, alarms)
    return Usage(quota if quota and is_full else status.dbSize, status.dbSizeInUse, quota)


async def compact(settings: Settings, endpoint: str) -> None:
    async with _admin(settings, endpoint) as member:
        await member.compact()


async def defragment(settings: Settings, endpoints: list[str]) -> None:
    """The quota counts the file, with its free pages."""
    for endpoint in endpoints:
        async with _admin(settings, endpoint) as member:
            await member.defragment()
            if endpoint == endpoints[-1]:
                await member.disarm("NOSPACE")
