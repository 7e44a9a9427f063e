"""Hangar's KMS v2 plugin."""

import asyncio
import logging
import os
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

import grpc

from hangar._kms.protocol import (
    HEALTHY,
    MESSAGES,
    METHODS,
    RENEW,
    SERVICE,
    KmsError,
    Lease,
    LoginRefused,
    Wrapped,
)
from hangar._support.errors import BadInput

log = logging.getLogger(__name__)


class Credentials:
    """Read at each use, so that a new one needs no restart."""

    def __init__(self, files: Mapping[str, Path]) -> None:
        self._files = files

    def __contains__(self, name: str) -> bool:
        return name in self._files

    def __getitem__(self, name: str) -> str:
        try:
            return self._files[name].read_text("utf-8-sig").strip()
        except KeyError:
            raise KmsError(f"The credential {name} is missing. Give it.") from None
        except (OSError, UnicodeError):
            raise KmsError(f"The credential {name} cannot be read as text. Check it.") from None


class Backend(Protocol):
    """Raises KmsError."""

    async def encrypt(self, plaintext: bytes) -> Wrapped: ...

    async def decrypt(self, wrapped: Wrapped) -> bytes: ...

    async def close(self) -> None: ...


@runtime_checkable
class Renewable(Protocol):
    async def renew(self) -> Lease: ...


class _Service:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._said = ""

    async def answer(self, method: str, request: Any, context: Any) -> Any:
        fields: dict[str, Any] = {}
        try:
            match method:
                case "Status":
                    fields = await self._status()
                case "Encrypt":
                    fields = (await self._backend.encrypt(request.plaintext)).fields()
                case "Renew" if isinstance(self._backend, Renewable):
                    fields = (await self._backend.renew())._asdict()
                case _:
                    fields = {"plaintext": await self._backend.decrypt(Wrapped.of(request))}
        except KmsError as error:
            log.warning("call failed", extra={"method": method, "cause": str(error)})
            codes, refused = grpc.StatusCode, isinstance(error, LoginRefused)
            await context.abort(
                codes.UNAUTHENTICATED if refused else codes.FAILED_PRECONDITION, str(error)
            )
        return MESSAGES[f"{method}Response"](**fields)

    async def _status(self) -> dict[str, str]:
        """With a key ID, an API server goes on writing, so only a round trip earns one."""
        try:
            wrapped = await self._backend.encrypt(sample := os.urandom(32))
            if await self._backend.decrypt(wrapped) != sample:
                raise KmsError("The key does not decrypt what it encrypts. Use another.")
            status = {"healthz": HEALTHY, "key_id": wrapped.key_id}
        except KmsError as error:
            status = {"healthz": str(error)}
        if repr(status) != self._said:
            self._said = repr(status)
            log.info("status changed", extra=status)
        return status | {"version": "v2"}


async def _is_served(socket: str) -> bool:
    try:
        _, writer = await asyncio.open_unix_connection(socket)
    except OSError:
        return False
    writer.close()
    return True


@asynccontextmanager
async def serving(backend: Backend, socket: str) -> AsyncIterator[None]:
    service, server = _Service(backend), grpc.aio.server()
    handlers = {
        method: grpc.unary_unary_rpc_method_handler(
            partial(service.answer, method),
            MESSAGES[f"{method}Request"].FromString,
            MESSAGES[f"{method}Response"].SerializeToString,
        )
        for method in (*METHODS, *[RENEW] * isinstance(backend, Renewable))
    }
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(SERVICE, handlers)])
    if await _is_served(socket):
        raise BadInput(f"Another program listens on {socket}. Stop it, or choose another path.")
    try:
        server.add_insecure_port(f"unix:{socket}")
    except RuntimeError:
        raise BadInput(
            f"Cannot listen on {socket}. Give a path of at most 107 bytes, in a directory that "
            "you may write to."
        ) from None
    await server.start()
    try:
        yield
    finally:
        await server.stop(1)
        await backend.close()
