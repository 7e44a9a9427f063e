"""A bucket for each tenant. NATS has no users that a client could make."""

import asyncio
import json
import logging
import re
from collections.abc import AsyncIterator, Sequence
from contextlib import aclosing, asynccontextmanager, suppress
from typing import Any

import nats.errors
from nats.aio.client import Client
from nats.js import JetStreamContext
from nats.js import errors as js_errors

from hangar._storage.base import Account, Leak, Settings
from hangar._storage.keyspace import Blobs, Keyspace
from hangar._storage.kine.bucket import Bucket
from hangar._storage.kine.server import CONNECT_SECONDS, LEDGER, refusing, unreachable
from hangar._support import tls
from hangar._support.digest import digest
from hangar._support.errors import Stalled

_SECONDS = 10
_SHARED = Leak(
    "SharedCredentials",
    "Every tenant gets the DataStore's own credentials, which open all buckets. For tenants "
    "that distrust each other, use one NATS account and one DataStore each.",
)

# The NATS client has asyncio log this at the end of each TLS connection.
logging.getLogger("asyncio").addFilter(lambda record: "eof_received" not in str(record.msg))


class NATS:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        if not re.fullmatch("[-._~A-Za-z0-9]*", settings.username + settings.password):
            raise Stalled(
                "InvalidCredentials",
                f"In DataStore {settings.name}, basicAuth can have only letters, digits and -._~ "
                "for kine's sake. Change it.",
                retry_after=1,
            )

    @asynccontextmanager
    async def session(self) -> AsyncIterator[JetStreamContext]:
        async with self._connected() as client:
            yield client.jetstream(timeout=_SECONDS)

    @asynccontextmanager
    async def _connected(self) -> AsyncIterator[Client]:
        settings, client = self._settings, Client()
        ca, own = settings.ca.certificate, settings.client
        if settings.requires_tls and not ca:
            raise unreachable(settings, "beyond loopback it needs a tlsConfig, and has none")
        failures: list[Exception] = []

        async def note(error: Exception) -> None:
            failures.append(error)

        try:
            await client.connect(
                [f"{'tls' if ca else 'nats'}://{endpoint}" for endpoint in settings.endpoints],
                user=settings.username or None,
                password=settings.password or None,
                tls=tls.client_context(ca, own.certificate, own.key) if ca else None,
                connect_timeout=CONNECT_SECONDS,
                max_reconnect_attempts=1,
                reconnect_time_wait=0,
                error_cb=note,
            )
            yield client
        except js_errors.Error as error:
            cause = getattr(error, "description", None) or "JetStream is not available"
            raise refusing(settings, cause) from error
        except (nats.errors.Error, OSError) as error:
            raise unreachable(settings, str([error, *failures][-1]) or "no answer") from error
        finally:
            with suppress(OSError):
                await asyncio.shield(client.close())

    async def check(self) -> list[Leak]:
        await self.read_ledger()
        return [_SHARED]

    async def uses_tls(self) -> bool:
        return bool(self._settings.ca.certificate)

    async def size(self, schemas: list[str]) -> int:
        async with self.session() as streams:
            return int((await streams.account_info()).storage)

    async def ensure_bucket(self, streams: JetStreamContext, name: str) -> None:
        if not await _info(streams, name):
            copies = 3 if len(self._settings.endpoints) >= 3 else 1
            await streams.create_key_value(bucket=name, replicas=copies)

    def journal_of(self, account: Account) -> Blobs:
        return _Blobs(self, _journal_bucket(account))

    async def read_ledger(self) -> tuple[int, bytes]:
        async with self.session() as streams:
            await self.ensure_bucket(streams, LEDGER)
            try:
                entry = await (await streams.key_value(LEDGER)).get("ledger")
            except js_errors.KeyNotFoundError:
                return 0, b""
            return entry.revision or 0, entry.value or b""

    async def write_ledger(self, version: int, content: bytes) -> bool:
        async with self.session() as streams:
            try:
                await (await streams.key_value(LEDGER)).update("ledger", content, last=version)
            except js_errors.KeyWrongLastSequenceError:
                return False
        return True

    async def schema_objection(self, name: str) -> str | None:
        async with self.session() as streams:
            return "is a bucket that is not this tenant's" if await _info(streams, name) else None

    async def user_objection(self, name: str) -> str | None:
        return None

    async def set_up(self, account: Account) -> None:
        if not await self.schema_objection(account.schema):
            # kine starts only on a bucket with exactly the settings that it would choose.
            async with aclosing(Bucket(self, self._settings, account)) as bucket:
                await bucket.start()
        await self.limit_messages(account, -1)

    async def limit_messages(self, account: Account, size: int) -> None:
        """As plain JSON, which keeps every other setting as it is."""
        async with self._connected() as client:

            async def ask(verb: str, body: bytes = b"") -> Any:
                subject = f"$JS.API.STREAM.{verb}.KV_{account.schema}"
                answer = json.loads((await client.request(subject, body, _SECONDS)).data)
                if "error" in answer:
                    raise refusing(self._settings, answer["error"]["description"])
                return answer["config"]

            if (config := await ask("INFO"))["max_msg_size"] != size:
                await ask("UPDATE", json.dumps(config | {"max_msg_size": size}).encode())

    async def set_password(self, account: Account, password: str) -> None:
        """It has none of its own."""

    async def opens(self, account: Account, password: str) -> bool:
        """Kamaji's tenants have the DataStore's password."""
        return password == self._settings.password and bool(
            await self.schema_objection(account.schema)
        )

    async def tear_down(self, account: Account, *, keep_data: bool) -> None:
        async with self.session() as streams:
            for bucket in () if keep_data else (_journal_bucket(account), account.schema):
                if await _info(streams, bucket):
                    await streams.delete_key_value(bucket)

    @asynccontextmanager
    async def keyspace(self, account: Account) -> AsyncIterator[Keyspace]:
        async with aclosing(Bucket(self, self._settings, account)) as bucket:
            yield bucket

    async def close(self) -> None:
        """Each request has a connection of its own."""


def _journal_bucket(account: Account) -> str:
    """It has the form of a random name, which no tenant may choose."""
    return f"hg_10c5{digest(account.schema)}"


class _Blobs:
    """A tenant's journal, in a bucket of its own."""

    def __init__(self, server: NATS, bucket: str) -> None:
        self._server = server
        self._bucket = bucket
        self._stream, self._subjects = f"KV_{bucket}", f"$KV.{bucket}."

    async def names(self) -> set[str]:
        async with self._server.session() as streams:
            if not await _info(streams, self._bucket):
                return set()
            info = await streams.stream_info(self._stream, f"{self._subjects}>")
        return {subject.removeprefix(self._subjects) for subject in info.state.subjects or ()}

    async def read(self, name: str) -> bytes | None:
        async with self._server.session() as streams:
            with suppress(js_errors.NotFoundError):
                return (await streams.get_last_msg(self._stream, self._subjects + name)).data
        return None

    async def write(self, name: str, content: bytes) -> None:
        async with self._server.session() as streams:
            await self._server.ensure_bucket(streams, self._bucket)
            await streams.publish(self._subjects + name, content)

    async def erase(self, names: Sequence[str]) -> None:
        """By purging, as a deletion would leave a marker."""
        async with self._server.session() as streams:
            for name in names:
                await streams.purge_stream(self._stream, subject=self._subjects + name)


async def _info(streams: JetStreamContext, bucket: str) -> Any:
    try:
        return await streams.stream_info(f"KV_{bucket}")
    except js_errors.NotFoundError:
        return None
