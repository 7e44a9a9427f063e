"""The messages of KMS v2, and a client of any plugin."""

import uuid
from typing import Any, NamedTuple, Self

import grpc
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from hangar._support.address import Address
from hangar._support.errors import HangarError

SERVICE = "v2.KeyManagementService"
METHODS = ("Status", "Encrypt", "Decrypt")
RENEW = "Renew"
"""Not part of KMS v2. The manager calls it on Hangar's own plugin for Vault."""
HEALTHY = "ok"
CALL_SECONDS = 10

_Field = descriptor_pb2.FieldDescriptorProto
_TEXT, _BYTES, _NUMBER = _Field.TYPE_STRING, _Field.TYPE_BYTES, _Field.TYPE_INT32
_MAP = _Field.TYPE_MESSAGE
# Fields are numbered in their order. On the wire, a map is a list of entries.
_SHAPES = {
    "Entry": {"key": _TEXT, "value": _BYTES},
    "StatusRequest": {},
    "StatusResponse": {"version": _TEXT, "healthz": _TEXT, "key_id": _TEXT},
    "EncryptRequest": {"plaintext": _BYTES, "uid": _TEXT},
    "EncryptResponse": {"ciphertext": _BYTES, "key_id": _TEXT, "annotations": _MAP},
    "DecryptRequest": {"ciphertext": _BYTES, "uid": _TEXT, "key_id": _TEXT, "annotations": _MAP},
    "DecryptResponse": {"plaintext": _BYTES},
    "RenewRequest": {},
    "RenewResponse": {"seconds": _NUMBER, "limit": _TEXT},
    "EncryptedObject": {
        "data": _BYTES,
        "key_id": _TEXT,
        "ciphertext": _BYTES,
        "annotations": _MAP,
        "source_type": _NUMBER,
    },
}


def _messages() -> dict[str, Any]:
    file = descriptor_pb2.FileDescriptorProto(name="kms.proto", package="v2", syntax="proto3")
    for name, fields in _SHAPES.items():
        message = file.message_type.add(name=name)
        for number, (field, kind) in enumerate(fields.items(), 1):
            added = message.field.add(name=field, number=number, type=kind)
            if kind == _MAP:
                added.label, added.type_name = _Field.LABEL_REPEATED, ".v2.Entry"
    classes = message_factory.GetMessages([file], descriptor_pool.DescriptorPool())
    return {name: classes[f"v2.{name}"] for name in _SHAPES}


MESSAGES = _messages()


class KmsError(HangarError):
    """A KMS or its plugin has failed. The message holds no secret."""


class NoAnswer(KmsError):
    pass


class LoginRefused(KmsError):
    """It must not be tried again unasked: Vault and tokens lock after a few tries."""


class Status(NamedTuple):
    version: str
    healthz: str
    key_id: str


class Lease(NamedTuple):
    seconds: int
    """Until the token ends, unless it is renewed again."""
    limit: str
    """What ends it in spite of that, if anything does, as in "ends with its parent"."""


class Wrapped(NamedTuple):
    """What Encrypt gives and Decrypt takes."""

    ciphertext: bytes
    key_id: str
    annotations: tuple[tuple[str, bytes], ...] = ()

    @classmethod
    def of(cls, message: Any) -> Self:
        annotations = sorted((entry.key, entry.value) for entry in message.annotations)
        return cls(message.ciphertext, message.key_id, tuple(annotations))

    def fields(self) -> dict[str, Any]:
        entries = [{"key": key, "value": value} for key, value in self.annotations]
        return self._asdict() | {"annotations": entries}


class Plugin:
    def __init__(self, channel: grpc.aio.Channel) -> None:
        self._channel = channel

    @classmethod
    def relayed(cls, address: Address, ca: bytes, identity: bytes) -> Self:
        """`identity` is a certificate with its key."""
        credentials = grpc.ssl_channel_credentials(ca, identity, identity)
        options = {
            "grpc.ssl_target_name_override": "localhost",
            "grpc.enable_http_proxy": 0,
            "grpc.use_local_subchannel_pool": 1,
            "grpc.max_receive_message_length": 2**18,
        }
        return cls(grpc.aio.secure_channel(str(address), credentials, list(options.items())))

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._channel.close(None)

    async def status(self) -> Status:
        answer = await self._call("Status")
        return Status(answer.version, answer.healthz, answer.key_id)

    async def encrypt(self, plaintext: bytes) -> Wrapped:
        return Wrapped.of(await self._call("Encrypt", plaintext=plaintext, uid=str(uuid.uuid4())))

    async def decrypt(self, wrapped: Wrapped) -> bytes:
        answer = await self._call("Decrypt", uid=str(uuid.uuid4()), **wrapped.fields())
        return bytes(answer.plaintext)

    async def renew(self) -> Lease:
        answer = await self._call(RENEW)
        return Lease(answer.seconds, answer.limit[:300])

    async def _call(self, method: str, **fields: object) -> Any:
        request = MESSAGES[f"{method}Request"]
        call = self._channel.unary_unary(
            f"/{SERVICE}/{method}",
            request.SerializeToString,
            MESSAGES[f"{method}Response"].FromString,
        )
        try:
            return await call(request(**fields), timeout=CALL_SECONDS)
        except grpc.aio.AioRpcError as error:
            if error.code() == grpc.StatusCode.UNAVAILABLE:
                raise NoAnswer(f"The plugin does not answer: {error.details()}") from error
            if error.code() == grpc.StatusCode.UNAUTHENTICATED:
                raise LoginRefused(error.details() or "The login is refused.") from error
            raise KmsError(f"{method} fails: {error.details() or error.code().name}") from error
