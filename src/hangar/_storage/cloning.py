"""What a clone must not inherit: its source's identity, credentials and nodes."""

from collections.abc import AsyncIterator
from typing import Any

from google.protobuf.empty_pb2 import Empty
from google.protobuf.message import DecodeError
from google.protobuf.unknown_fields import UnknownFieldSet

from hangar._storage.keyspace import Page, Record

_SOURCES_OWN = (
    *(b"minions/", b"csinodes/", b"volumeattachments/", b"resourceslices/"),
    *(b"leases/", b"masterleases/", b"peerserverleases/", b"events/"),
    *(b"certificatesigningrequests/", b"secrets/kube-system/bootstrap-token-"),
)
_MADE_AGAIN = (
    b"namespaces/kube-system",  # Its UID serves as the cluster's.
    b"configmaps/kube-public/cluster-info",
    b"configmaps/kube-system/extension-apiserver-authentication",
)
_MAGIC = b"k8s\0"
_SECRET_TYPE = 2, 3
_POD_NODE = 2, 2, 10


def _field(value: bytes | None, path: tuple[int, ...]) -> bytes:
    """Of an object as an API server stores it. Empty if that is encrypted."""
    found = value.removeprefix(_MAGIC) if value and value.startswith(_MAGIC) else b""
    for number in path:
        try:
            fields: Any = UnknownFieldSet(Empty.FromString(found))
        except DecodeError:
            return b""
        found = next((field.data for field in fields if field.field_number == number), b"")
    return found


def _is_inherited(record: Record) -> bool:
    key = record.key
    if key.startswith(b"pods/"):
        return not _field(record.value, _POD_NODE)
    if key.startswith(_SOURCES_OWN) or key in _MADE_AGAIN:
        return False
    if key.startswith(b"secrets/"):
        return _field(record.value, _SECRET_TYPE) != b"kubernetes.io/service-account-token"
    return not (key.startswith(b"configmaps/") and key.endswith(b"/kube-root-ca.crt"))


async def inherited(pages: AsyncIterator[Page]) -> AsyncIterator[Page]:
    async for page in pages:
        yield list(filter(_is_inherited, page))
