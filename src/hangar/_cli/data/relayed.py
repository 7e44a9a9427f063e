"""A file on this machine, to and from a manager in a pod."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

import aiohttp

from hangar._api import names
from hangar._client import waiting
from hangar._client.session import Session
from hangar._data import archive
from hangar._data.stores import Directory
from hangar._kube import kubeconfig
from hangar._kube.client import Client
from hangar._kube.objects import Kind, Object, condition_of, dig, key_of
from hangar._kube.tunnel import Tunnel
from hangar._support.errors import HangarError


@asynccontextmanager
async def _request(
    session: Session, resource: Object, method: str, body: object = None
) -> AsyncIterator[aiohttp.ClientResponse]:
    pod, forever = resource["status"]["manager"], aiohttp.ClientTimeout(sock_read=session.timeout)
    async with Client(kubeconfig.load(session.hub_kubeconfig), connections=0) as hub:
        tunnel = await Tunnel(hub, pod, names.RELAY_PORT).open()
        url = f"http://{tunnel.address}/{resource['metadata']['uid']}"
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


def _once_expected(session: Session, kind: Kind, resource: Object) -> Object:
    def is_expected(current: Object) -> bool:
        return bool(dig(current, "status.manager"))

    return waiting.until(session, kind, key_of(resource), is_expected, heed_stalls=True)


def download(session: Session, backup: Object, file: Path, passphrase: bytes | None) -> None:
    """The file appears only if it is whole."""

    async def work(expected: Object) -> None:
        draft = f".{file.name}.unverified"
        store = Directory(file.parent)
        try:
            async with _request(session, expected, "GET") as answer:
                await store.write(draft, answer.content.iter_chunked(2**20))
            reader = archive.Reader("What the manager sent", store.read(draft), passphrase)
            await reader.open()
            async for _ in reader.pages():
                pass
            file.with_name(draft).rename(file)
        finally:
            await store.erase(draft)

    try:
        asyncio.run(work(_once_expected(session, names.BACKUP, backup)))
    except HangarError as error:
        failed = session.hub.get(names.BACKUP, key_of(backup))
        raise HangarError(
            condition_of(failed, names.STALLED).get("message") or str(error)
        ) from error


def upload(session: Session, restore: Object, file: Path) -> None:
    async def work(expected: Object) -> None:
        async with _request(session, expected, "PUT", Directory(file.parent).read(file.name)):
            pass

    asyncio.run(work(_once_expected(session, names.RESTORE, restore)))
