"""What a clone must not inherit: its source's identity, credentials and nodes."""

from collections.abc import AsyncIterator

from hangar._kube import protobuf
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
_SECRET_TYPE = 2, 3
_POD_NODE = 2, 2, 10


def _is_inherited(record: Record) -> bool:
    key = record.key
    if key.startswith(b"pods/"):
        return not protobuf.field(record.value, *_POD_NODE)
    if key.startswith(_SOURCES_OWN) or key in _MADE_AGAIN:
        return False
    if key.startswith(b"secrets/"):
        kind = protobuf.field(record.value, *_SECRET_TYPE)
        return kind != b"kubernetes.io/service-account-token"
    return not (key.startswith(b"configmaps/") and key.endswith(b"/kube-root-ca.crt"))


async def inherited(pages: AsyncIterator[Page], *, replacing: bool = False) -> AsyncIterator[Page]:
    """With `replacing`, an earlier value of a key that is not inherited is deleted."""
    async for page in pages:
        if replacing:
            yield [one if _is_inherited(one) else Record(one.key, None) for one in page]
        else:
            yield list(filter(_is_inherited, page))
