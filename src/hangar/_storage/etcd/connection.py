"""The connection to one etcd endpoint, on the generated stubs."""

import asyncio
import re
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, Protocol, Self

import grpc
from aetcd import rpc

from hangar._pki.certificates import KeyPair
from hangar._storage.etcd import errors
from hangar._storage.etcd.errors import (
    AuthNotEnabled,
    Compacted,
    EtcdError,
    EtcdUnreachable,
    NotLoggedIn,
    WrongPassword,
)
from hangar._support.errors import HangarError

CALL_SECONDS = 10
ROOT = "root"

_OPTIONS = [
    ("grpc.enable_http_proxy", 0),
    ("grpc.dns_enable_srv_queries", 0),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
    ("grpc.max_receive_message_length", -1),
    ("grpc.use_local_subchannel_pool", 1),
]
_STUBS = {
    "auth": rpc.AuthStub,
    "cluster": rpc.ClusterStub,
    "kv": rpc.KVStub,
    "lease": rpc.LeaseStub,
    "maintenance": rpc.MaintenanceStub,
    "watch": rpc.WatchStub,
}


class Caller(Protocol):
    async def call(self, method: str, request: Any) -> Any: ...


@dataclass(frozen=True)
class Login:
    ca: bytes | None = None
    """Without one, there is no TLS."""
    identity: KeyPair | None = None
    password: str | None = field(default=None, repr=False)
    """Used once etcd asks for it."""
    user: str = ROOT
    server_name: str | None = None

    @classmethod
    def of(cls, tls: Mapping[str, bytes], password: bytes | None = None, **more: str) -> Self:
        """From the keys of Secrets."""
        pair = KeyPair(tls["tls.crt"], tls["tls.key"]) if "tls.key" in tls else None
        text = None if password is None else password.decode(errors="replace")
        return cls(tls.get("ca.crt"), pair, text, **more)


@contextmanager
def explained(label: str) -> Iterator[None]:
    try:
        yield
    except EtcdUnreachable as error:
        raise HangarError(f"{label} is not available: {error.cause}. Check its status.") from error
    except EtcdError as error:
        unknown = isinstance(error, NotLoggedIn | WrongPassword)
        advice = " Check the credentials." if unknown else ""
        raise HangarError(f"{label} refuses: {error}.{advice}") from error


def _cause(error: grpc.aio.AioRpcError) -> str:
    """Without addresses and counters, which would make each status differ from the last."""
    details = (error.details() or "").lower()
    if re.search("handshake|certificate|hostname|peer name|ssl|tls", details):
        return "the TLS handshake failed"
    if "refused" in details:
        return "the connection was refused"
    if "dns" in details or "resolv" in details:
        return "the name does not resolve"
    if "socket closed" in details or "reset" in details:
        return "it closed the connection, as it does for a client certificate it distrusts"
    return "no answer in time" if "etcdserver" not in details else details


class Connection:
    def __init__(self, endpoint: str, login: Login, scheme: str = "dns:///") -> None:
        self.endpoint = endpoint
        self.login = login
        target = scheme + endpoint  # With a scheme, a host named "unix" is still a host.
        if login.ca:
            pair = (login.identity.key, login.identity.certificate) if login.identity else ()
            named = [("grpc.ssl_target_name_override", login.server_name)]
            options = [*_OPTIONS, *(named if login.server_name else [])]
            credentials = grpc.ssl_channel_credentials(login.ca, *pair)
            self._channel = grpc.aio.secure_channel(target, credentials, options)
        else:
            self._channel = grpc.aio.insecure_channel(target, _OPTIONS)
        self._stubs = {name: stub(self._channel) for name, stub in _STUBS.items()}
        self._token: list[tuple[str, str]] = []

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        await self._channel.close()

    async def call(self, method: str, request: Any, seconds: float = CALL_SECONDS) -> Any:
        """`method` is like "kv.Range"."""
        try:
            return await self._call(method, request, seconds)
        except NotLoggedIn:
            if not await self._log_in(seconds):
                raise
        return await self._call(method, request, seconds)

    async def _log_in(self, seconds: float) -> bool:
        if self.login.password is None:
            return False
        self._token = []
        asking = rpc.AuthenticateRequest(name=self.login.user, password=self.login.password)
        try:
            answer = await self._call("auth.Authenticate", asking, seconds)
        except AuthNotEnabled:
            return False
        self._token = [("token", answer.token)]
        return True

    async def revision(self) -> int:
        """By a read that has this member catch up first."""
        answer = await self.call("kv.Range", rpc.RangeRequest(key=b"\0", count_only=True))
        return int(answer.header.revision)

    async def snapshot(self, seconds: float) -> AsyncIterator[bytes]:
        """Its last 32 bytes are the SHA-256 of the rest."""
        await self.call("auth.RoleList", rpc.AuthRoleListRequest())  # Logs in, and catches up.
        with self.translated():
            async for part in self._stubs["maintenance"].Snapshot(
                rpc.SnapshotRequest(), timeout=seconds, metadata=self._token
            ):
                yield part.blob

    @asynccontextmanager
    async def watch(
        self, request: Any, seconds: float | None = None
    ) -> AsyncIterator["WatchStream"]:
        with self.translated():
            # A member that is cut off then ends the watch, where it would fall silent.
            call = self._stubs["watch"].Watch(timeout=seconds, metadata=[("hasleader", "true")])
        try:
            await (stream := WatchStream(self, call)).send(create_request=request)
            yield stream
        finally:
            call.cancel()

    async def _call(self, method: str, request: Any, seconds: float) -> Any:
        service, name = method.split(".")
        with self.translated():
            call = getattr(self._stubs[service], name)
            return await call(request, timeout=seconds, metadata=self._token)

    @contextmanager
    def translated(self) -> Iterator[None]:
        try:
            yield
        except (asyncio.CancelledError, grpc.aio.UsageError) as error:
            # This is how gRPC ends the calls on a channel that another task has closed.
            if (task := asyncio.current_task()) and task.cancelling():
                raise
            raise HangarError(f"The connection to {self.endpoint} was replaced.") from error
        except grpc.aio.AioRpcError as error:
            description = error.details() or ""
            if known := errors.type_of(description):
                raise known(description) from error
            if error.code() in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.DEADLINE_EXCEEDED):
                raise EtcdUnreachable(self.endpoint, _cause(error)) from error
            raise EtcdError(description) from error


class WatchStream:
    def __init__(self, connection: Connection, call: Any) -> None:
        self._connection = connection
        self._call = call

    async def send(self, **request: Any) -> None:
        with self._connection.translated(), suppress(asyncio.InvalidStateError):
            await self._call.write(rpc.WatchRequest(**request))  # If it has ended, `read` tells.

    async def read(self) -> Any:
        """The next WatchResponse. Unless it is a fragment, it ends with a whole revision."""
        while True:
            with self._connection.translated():
                answer = await self._call.read()
            if not answer:
                raise EtcdUnreachable(self._connection.endpoint, "it closed the connection")
            if answer.compact_revision:
                raise Compacted("its history has been compacted")
            if answer.canceled:
                raise EtcdError(answer.cancel_reason or "it has cancelled the watch")
            if not answer.created:
                return answer
