"""A small etcd client over mutual TLS, on the generated stubs."""

import asyncio
import re
from collections.abc import Sequence
from typing import Any

import grpc
from aetcd import rpc

from hangar._pki.certificates import KeyPair
from hangar._support.errors import HangarError

CALL_SECONDS = 10
CONNECT_SECONDS = 3

_OPTIONS = [
    ("grpc.enable_http_proxy", 0),
    ("grpc.dns_enable_srv_queries", 0),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
    ("grpc.max_receive_message_length", -1),
]
_STUBS = {"auth": rpc.AuthStub, "kv": rpc.KVStub, "maintenance": rpc.MaintenanceStub}
_STALE_AUTH = re.compile("revision in header is old|revision of auth store is old")


class EtcdError(Exception):
    """etcd refused."""


class EtcdUnreachable(Exception):
    pass


def prefix_end(prefix: bytes) -> bytes:
    return prefix[:-1] + bytes([prefix[-1] + 1])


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


class Member:
    """The connection to one endpoint."""

    def __init__(self, endpoint: str, ca: bytes, identity: KeyPair) -> None:
        self.endpoint = endpoint
        credentials = grpc.ssl_channel_credentials(ca, identity.key, identity.certificate)
        # With the scheme, a host named "unix" is still a host.
        self.channel = grpc.aio.secure_channel(f"dns:///{endpoint}", credentials, _OPTIONS)
        self._stubs = {name: stub(self.channel) for name, stub in _STUBS.items()}

    async def call(self, method: str, request: Any, seconds: float = CALL_SECONDS) -> Any:
        """`method` is like "kv.Range"."""
        service, name = method.split(".")
        try:
            return await getattr(self._stubs[service], name)(request, timeout=seconds)
        except (asyncio.CancelledError, grpc.aio.UsageError) as error:
            # This is how gRPC ends the calls on a channel that another task has closed.
            if (task := asyncio.current_task()) and task.cancelling():
                raise
            raise HangarError(f"The connection to {self.endpoint} was replaced.") from error
        except grpc.aio.AioRpcError as error:
            if error.code() in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.DEADLINE_EXCEEDED):
                raise EtcdUnreachable(f"{self.endpoint}: {_cause(error)}") from error
            raise EtcdError(error.details()) from error


class EtcdClient:
    def __init__(self, endpoints: Sequence[str], ca: bytes, identity: KeyPair) -> None:
        self._members = [Member(endpoint, ca, identity) for endpoint in endpoints]

    async def close(self) -> None:
        for member in self._members:
            await member.channel.close()

    async def versions(self) -> dict[str, str]:
        """The version at each endpoint that answers. Later calls try those first."""
        members = list(self._members)
        answers = await asyncio.gather(
            *(m.call("maintenance.Status", rpc.StatusRequest(), CONNECT_SECONDS) for m in members),
            return_exceptions=True,
        )
        versions = {
            member.endpoint: answer.version
            for member, answer in zip(members, answers, strict=True)
            if not isinstance(answer, BaseException)
        }
        if not versions:
            raise answers[0]
        self._members = sorted(members, key=lambda member: member.endpoint not in versions)
        return versions

    async def call(self, method: str, request: Any) -> Any:
        """Every request that Hangar makes is safe to repeat, on any member."""
        for attempts_left in reversed(range(len(self._members) + 20)):
            member = self._members[0]
            try:
                return await member.call(method, request)
            except EtcdUnreachable:
                if self._members[0] is member:
                    self._members = [*self._members[1:], member]
                if attempts_left <= 20:
                    raise
            except EtcdError as error:
                # Somebody changed a user or role while the request was on its way.
                if not attempts_left or not _STALE_AUTH.search(str(error)):
                    raise
        raise AssertionError("the last attempt returns or raises")

    async def get(self, key: bytes) -> bytes | None:
        answer = await self.call("kv.Range", rpc.RangeRequest(key=key))
        return bytes(answer.kvs[0].value) if answer.kvs else None

    async def under(self, prefix: bytes, limit: int = 0) -> dict[bytes, bytes]:
        request = rpc.RangeRequest(key=prefix, range_end=prefix_end(prefix), limit=limit)
        return {item.key: item.value for item in (await self.call("kv.Range", request)).kvs}

    async def count(self, prefix: bytes) -> int:
        request = rpc.RangeRequest(key=prefix, range_end=prefix_end(prefix), count_only=True)
        return int((await self.call("kv.Range", request)).count)

    async def delete_under(self, prefix: bytes) -> None:
        request = rpc.DeleteRangeRequest(key=prefix, range_end=prefix_end(prefix))
        await self.call("kv.DeleteRange", request)

    async def swap(
        self, expected: dict[bytes, bytes | None], changes: dict[bytes, bytes | None]
    ) -> bool:
        """Make `changes` if the keys hold what is `expected`. None stands for no key."""
        conditions = [
            rpc.Compare(key=key, target=rpc.Compare.VERSION, version=0)
            if value is None
            else rpc.Compare(key=key, target=rpc.Compare.VALUE, value=value)
            for key, value in expected.items()
        ]
        operations = [
            rpc.RequestOp(request_delete_range=rpc.DeleteRangeRequest(key=key))
            if value is None
            else rpc.RequestOp(request_put=rpc.PutRequest(key=key, value=value))
            for key, value in changes.items()
        ]
        answer = await self.call("kv.Txn", rpc.TxnRequest(compare=conditions, success=operations))
        return bool(answer.succeeded)
