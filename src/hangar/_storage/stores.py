"""Files in a directory or in an S3 bucket. Each appears whole or not at all."""

import fcntl
import os
import re
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Literal, Protocol
from urllib.parse import urlsplit

from hangar._support.errors import HangarError
from hangar._support.files import make_private_directory, sync_directory

if TYPE_CHECKING:
    from obstore.store import S3Credential


class Store(Protocol):
    async def has(self, path: str) -> bool: ...

    def read(self, path: str) -> AsyncIterator[bytes]: ...

    async def write(self, path: str, chunks: AsyncIterator[bytes]) -> None: ...

    async def erase(self, path: str) -> None: ...


class Directory:
    def __init__(self, root: Path) -> None:
        self._root = root

    async def has(self, path: str) -> bool:
        return (self._root / path).exists()

    async def read(self, path: str) -> AsyncIterator[bytes]:
        with (self._root / path).open("rb") as file:
            while chunk := file.read(2**20):
                yield chunk

    async def write(self, path: str, chunks: AsyncIterator[bytes]) -> None:
        target = self._root / path
        draft = make_private_directory(target.parent) / f".{target.name}.draft"
        with os.fdopen(
            os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW, 0o600), "wb"
        ) as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise HangarError(f"{target} is being written. Choose another name.") from None
            try:
                os.fchmod(file.fileno(), 0o600)
                file.truncate()
                async for chunk in chunks:
                    file.write(chunk)
                file.flush()
                os.fsync(file.fileno())
                draft.replace(target)
            except BaseException:
                draft.unlink(missing_ok=True)
                raise
        sync_directory(target.parent)

    async def erase(self, path: str) -> None:
        (self._root / path).unlink(missing_ok=True)


def _fixed(keys: Mapping[str, bytes]) -> "Callable[[], S3Credential]":
    """A provider, as the library would add this process's own session token to plain keys."""
    held = {name: value.decode(errors="replace").strip() for name, value in keys.items()}
    return lambda: {
        "access_key_id": held["AWS_ACCESS_KEY_ID"],
        "secret_access_key": held["AWS_SECRET_ACCESS_KEY"],
        "token": held.get("AWS_SESSION_TOKEN") or None,
        "expires_at": None,
    }


def _code(error: BaseException) -> str:
    """S3's own error code, which the library passes on only as XML."""
    found = re.search(r"<Code>(\w+)</Code>", str(error))
    return found[1] if found else ""


class Bucket:
    def __init__(
        self,
        endpoint: str,
        name: str,
        region: str | None,
        path_style: bool,
        keys: Mapping[str, bytes] | None,
    ) -> None:
        """Without `keys` it acts as this process, so only a user's own command may omit them."""
        try:
            from obstore.store import S3Store
        except ImportError:
            raise HangarError("S3 needs an extra. Install kubehangar[s3].") from None
        url = urlsplit(endpoint if "://" in endpoint else f"https://{endpoint}")
        self._label = f"The bucket {name} at {url.netloc}"
        self._is_ambient = keys is None
        self._hidden: set[str] = set()
        with self._explained():
            self._store = S3Store(
                name,
                endpoint=f"{url.scheme}://{'' if path_style else f'{name}.'}{url.netloc}",
                region=region or "us-east-1",
                virtual_hosted_style_request=not path_style,
                credential_provider=None if keys is None else _fixed(keys),
                client_options={
                    "allow_http": url.scheme == "http",
                    "timeout": timedelta(minutes=30),
                },
                retry_config={"max_retries": 5, "retry_timeout": timedelta(minutes=2)},
            )

    async def has(self, path: str) -> bool:
        from obstore.exceptions import PermissionDeniedError

        with self._explained():
            try:
                # Not HEAD, whose refusals give no cause.
                await self._store.get_range_async(path, start=0, length=1)
            except FileNotFoundError as error:
                if _code(error) == "NoSuchBucket":
                    raise
                return False
            except PermissionDeniedError as error:
                if _code(error) != "AccessDenied":
                    raise
                # Without the right to ListBucket, this is also the answer for a missing key.
                self._hidden.add(path)
                return False
        return True

    async def read(self, path: str) -> AsyncIterator[bytes]:
        with self._explained():
            async for chunk in (await self._store.get_async(path)).stream(2**20):
                yield bytes(chunk)

    async def write(self, path: str, chunks: AsyncIterator[bytes]) -> None:
        from obstore.exceptions import AlreadyExistsError

        # One that we may not read could exist all the same, and then S3 must refuse.
        mode: Literal["create", "overwrite"] = "create" if path in self._hidden else "overwrite"
        with self._explained():
            try:
                await self._store.put_async(
                    path, chunks, mode=mode, chunk_size=2**23, max_concurrency=2
                )
            except AlreadyExistsError:
                raise HangarError(
                    f"{self._label} has {path} already. Choose another name, or delete it."
                ) from None

    async def erase(self, path: str) -> None:
        with self._explained():
            await self._store.delete_async(path)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        from obstore.exceptions import BaseError

        try:
            yield
        except (BaseError, FileNotFoundError) as error:
            if "No CA certificates" in str(error):
                raise HangarError(
                    "S3 needs the system's CA certificates. Install them."
                ) from error
            cause = f"answers {code}" if (code := _code(error)) else "does not answer as S3"
            if self._is_ambient and not code:
                cause += ", or neither AWS_ACCESS_KEY_ID, a web identity nor a role is at hand"
            raise HangarError(
                f"{self._label} {cause}. Check the endpoint, forcePathStyle, the region and the "
                "credentials."
            ) from error
