"""A file on this machine, to and from a manager in a pod."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

import aiohttp

from hangar._client import waiting
from hangar._client.session import Session
from hangar._features.backup import archive
from hangar._features.backup.archives import RELAY_PORT
from hangar._features.backup.command.places import J
from hangar._features.backup.resource import Backup, Restore
from hangar._kube.client import Client
from hangar._kube.tunnel import Tunnel
from hangar._storage.stores import Directory
from hangar._support.errors import HangarError


@asynccontextmanager
async def _request(
    session: Session, resource: Backup | Restore, method: str, body: object = None
) -> AsyncIterator[aiohttp.ClientResponse]:
    pod, forever = resource.status.manager, aiohttp.ClientTimeout(sock_read=session.timeout)
    async with Client(session.hub_access, connections=0) as hub:
        tunnel = await Tunnel(hub, pod, RELAY_PORT).open()
        url = f"http://{tunnel.address}/{resource.uid}"
        try:
            async with aiohttp.request(
                method, url, data=body, timeout=forever, raise_for_status=True
            ) as answer:
                yield answer
        except (aiohttp.ClientError, TimeoutError) as error:
            cause = (
                "You need the right to pods/portforward there"
                if tunnel.refusal
                else "Run this again"
            )
            raise HangarError(
                f"The transfer through the manager's pod {pod} broke off. {cause}, or use S3."
            ) from error
        finally:
            tunnel.close()


def _once_expected(session: Session, job: J) -> J:
    return waiting.until(session, type(job), job.key, lambda j: j.status.manager, heed_stalls=True)


def download(session: Session, backup: Backup, file: Path, passphrase: bytes | None) -> None:
    """The file appears only if it is whole."""

    async def work(expected: Backup | Restore) -> None:
        draft = f".{file.name}.unverified"
        store = Directory(file.parent)
        try:
            async with _request(session, expected, "GET") as answer:
                await store.write(draft, answer.content.iter_chunked(2**20))
            reader = archive.Reader("What the manager sent", store.read(draft), passphrase)
            await reader.open()
            async for _ in reader.pages():
                pass
            if file.exists():
                raise HangarError(f"{file} exists. Choose another name, or delete it.")
            file.with_name(draft).rename(file)
        finally:
            await store.erase(draft)

    try:
        asyncio.run(work(_once_expected(session, backup)))
    except HangarError as error:
        failed = session.hub.read(Backup, backup.key)
        raise HangarError(failed.message if failed and failed.stall else str(error)) from error


def upload(session: Session, restore: Restore, file: Path) -> None:
    async def work(expected: Backup | Restore) -> None:
        async with _request(session, expected, "PUT", Directory(file.parent).read(file.name)):
            pass

    asyncio.run(work(_once_expected(session, restore)))
