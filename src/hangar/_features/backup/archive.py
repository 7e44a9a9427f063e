"""A backup as one stream. docs/reference/formats.md has its layout."""

import asyncio
import hashlib
import hmac
import os
import re
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import lru_cache
from typing import Annotated, Any, Literal, TypeVar

import msgspec
import zstandard
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from hangar._features.encryption.keyring import Key
from hangar._storage.keyspace import Page, Record
from hangar._support.errors import BadInput

Part = TypeVar("Part")

FORMAT = 2
"""Only what has volumes, or continues another archive, needs that. The rest is written as 1."""
VOLUMES = b"\0volumes"
"""The key of each part of the volumes' tar archive."""

_FRAME_BYTES = 2**20
_MAX_FRAME_BYTES = 2**25
_MAX_HEAD_BYTES = 200
_HEAD = re.compile(
    rb"hangar-archive [12] ([-\w]+) (plain|scrypt-aes-gcm:([0-9a-f]{32})(?::([0-9a-f]{32}))?)\n"
)


class Manifest(msgspec.Struct, rename="camel"):
    kind: Literal["tenant", "hub", "journal"]
    name: str
    taken_at: str
    revision: int
    prefix: str
    spec: dict[str, Any] = {}
    annotations: dict[str, str] = {}
    secrets: dict[str, dict[str, bytes]] = {}
    encryption: dict[str, Any] = {}
    """The spec of an Encryption that gives the key that writes."""
    encryption_keys: list[Key] = []
    nodes: list[str] | msgspec.UnsetType = msgspec.UNSET
    """Those whose volumes it has."""
    number: int | msgspec.UnsetType = msgspec.UNSET
    """Of a journal's file, from 1."""

    @property
    def kubernetes_version(self) -> str:
        """Empty if the spec, which anybody may have written, has none."""
        match self.spec:
            case {"kubernetes": {"version": str(version)}}:
                return version
        return ""


_Key = Annotated[bytes, msgspec.Meta(max_length=2**12)]
_Ttl = Annotated[int, msgspec.Meta(ge=0, lt=2**31)]
_Records = list[tuple[_Key, bytes, _Ttl]]
_Changes = list[tuple[_Key, bytes | None, _Ttl]]


@lru_cache(maxsize=64)
def _stretched(passphrase: bytes, salt: bytes) -> bytes:
    return hashlib.scrypt(passphrase, salt=salt, dklen=32, n=2**15, r=8, p=1, maxmem=2**26)


async def _cipher(passphrase: bytes, salt: bytes, own_salt: bytes = b"") -> AESGCM:
    """A journal's files are many, so they share one run of scrypt."""
    stretch = _stretched if own_salt else _stretched.__wrapped__
    key = await asyncio.to_thread(stretch, passphrase, salt)
    return AESGCM(hmac.digest(key, own_salt, "sha256") if own_salt else key)


async def author_of(chunks: AsyncIterator[bytes]) -> str | None:
    """The ID that it was written with."""
    head = _HEAD.match(await anext(chunks, b""))
    return head[1].decode() if head else None


class Writer:
    def __init__(self, author: str, passphrase: bytes | None) -> None:
        self.keys = 0
        self.size = 0
        self.checksum = ""
        self._author = author
        self._passphrase = passphrase

    async def stream(self, manifest: Manifest, pages: AsyncIterator[Page]) -> AsyncIterator[bytes]:
        digest = hashlib.sha256()
        async for chunk in self._frames(manifest, pages):
            digest.update(chunk)
            self.size += len(chunk)
            yield chunk
        self.size += digest.digest_size
        self.checksum = f"sha256:{digest.hexdigest()}"
        yield digest.digest()

    async def _parts(
        self, manifest: Manifest, pages: AsyncIterator[Page]
    ) -> AsyncIterator[object]:
        yield manifest
        batch, size = [], 0
        async for page in pages:
            self.keys += sum(record.key != VOLUMES for record in page)
            for record in page:
                batch.append(record)
                size += len(record.key) + len(record.value or b"")
                if size >= _FRAME_BYTES:
                    yield batch
                    batch, size = [], 0
        for last in [batch, []] if batch else [[]]:
            yield last

    async def _frames(
        self, manifest: Manifest, pages: AsyncIterator[Page]
    ) -> AsyncIterator[bytes]:
        shared = [hashlib.sha256(self._author.encode()).digest()[:16]] * bool(manifest.number)
        salts, version = [*shared, os.urandom(16)], FORMAT if shared or manifest.nodes else 1
        cipher = await _cipher(self._passphrase, *salts) if self._passphrase else None
        method = ":".join(["scrypt-aes-gcm", *map(bytes.hex, salts)]) if cipher else "plain"
        yield (head := f"hangar-archive {version} {self._author} {method}\n".encode())
        compressor, number = zstandard.ZstdCompressor(level=1), 0
        async for part in self._parts(manifest, pages):
            frame = compressor.compress(msgspec.msgpack.encode(part))
            frame = cipher.encrypt(number.to_bytes(12), frame, head) if cipher else frame
            number += 1
            yield len(frame).to_bytes(4) + frame


class Reader:
    """Nothing that it gives is known to be whole until `pages` has ended."""

    def __init__(self, label: str, chunks: AsyncIterator[bytes], passphrase: bytes | None) -> None:
        self.checksum = self.author = ""
        self._label = label
        self._has_deletions = False
        self._chunks = chunks
        self._passphrase = passphrase
        self._buffer = bytearray()
        self._digest = hashlib.sha256()
        self._cipher: AESGCM | None = None
        self._head = b""
        self._number = 0

    async def open(self) -> Manifest:
        await self._fill(_MAX_HEAD_BYTES)
        start = bytes(self._buffer[:_MAX_HEAD_BYTES])
        if (newer := re.match(rb"hangar-archive ([0-9]{1,6}) ", start)) and int(newer[1]) > FORMAT:
            raise BadInput(
                f"{self._label} has format {int(newer[1])}, from a newer Hangar; this one reads "
                f"up to {FORMAT}. Upgrade Hangar."
            )
        if not (head := _HEAD.match(start)):
            raise BadInput(f"{self._label} is not one of Hangar's archives. Check the name.")
        self._head = await self._take(head.end())
        if self._passphrase and not head[3]:
            raise BadInput(
                f"{self._label} is not encrypted, so anybody could have made it. If you trust "
                "it, give no passphrase."
            )
        if head[3]:
            if not self._passphrase:
                raise BadInput(
                    f"{self._label} is encrypted. Give its passphrase, with --passphrase-file or "
                    "passphraseSecretRef."
                )
            salts = (bytes.fromhex(salt.decode()) for salt in head.group(3, 4) if salt)
            self._cipher = await _cipher(self._passphrase, *salts)
        manifest = await self._part(Manifest)
        self.author, self._has_deletions = head[1].decode(), manifest.kind == "journal"
        return manifest

    async def pages(
        self, take_volumes: Callable[[bytes], Awaitable[None]] | None = None
    ) -> AsyncIterator[Page]:
        shape: Any = _Changes if self._has_deletions else _Records
        while records := await self._part(shape):
            for key, value, _ in records:
                if take_volumes and key == VOLUMES:
                    await take_volumes(value)
            yield [Record(*record) for record in records if record[0] != VOLUMES]
        digest = self._digest.digest()
        if await self._take(len(digest)) != digest or await self._fill(1):
            raise self._damaged("does not end in its checksum")
        self.checksum = f"sha256:{digest.hex()}"

    def _damaged(self, how: str) -> BadInput:
        return BadInput(f"{self._label} {how}: it is truncated or altered. Use another backup.")

    async def _fill(self, size: int) -> bool:
        while len(self._buffer) < size:
            if (chunk := await anext(self._chunks, None)) is None:
                return False
            self._buffer += chunk
        return True

    async def _take(self, size: int) -> bytes:
        if not await self._fill(size):
            raise self._damaged("ends early")
        taken = bytes(self._buffer[:size])
        del self._buffer[:size]
        self._digest.update(taken)
        return taken

    async def _part(self, shape: type[Part]) -> Part:
        if (size := int.from_bytes(await self._take(4))) > _MAX_FRAME_BYTES:
            raise self._damaged("has a frame of more than 32 MiB")
        frame, number = await self._take(size), self._number
        self._number += 1
        try:
            if self._cipher:
                frame = self._cipher.decrypt(number.to_bytes(12), frame, self._head)
            if not 0 <= zstandard.frame_content_size(frame) <= _MAX_FRAME_BYTES:
                raise self._damaged("has a frame of more than 32 MiB")
            return msgspec.msgpack.decode(zstandard.decompress(frame), type=shape)
        except InvalidTag:
            if number:
                raise self._damaged("fails its authentication") from None
            raise BadInput(
                f"{self._label} does not open: the passphrase is wrong, or the file is altered. "
                "Check the passphrase."
            ) from None
        except (zstandard.ZstdError, msgspec.DecodeError, RecursionError, ValueError) as error:
            raise self._damaged("has a frame that cannot be read") from error
