"""Which changes to a tenant its garbage collector cannot follow yet."""

from contextlib import suppress

import msgspec

from hangar._kube import protobuf
from hangar._kube.model import Model, ObjectMeta
from hangar._kube.objects import CRD
from hangar._storage.keyspace import Change

_CRDS = f"{CRD.group}/{CRD.plural}/".encode()


class _Stored(Model):
    metadata: ObjectMeta


def new_group(change: Change) -> bytes | None:
    """The API group of the CRD that it creates, if it does that."""
    if change.key.startswith(_CRDS) and change.before is None:
        return change.key.removeprefix(_CRDS).partition(b".")[2]
    return None


def _owner_groups(value: bytes) -> set[bytes]:
    with suppress(msgspec.MsgspecError, *protobuf.MALFORMED):
        if value.startswith(protobuf.MAGIC):
            metadata = ObjectMeta.parse(protobuf.metadata_of(value))
        else:
            metadata = msgspec.json.decode(value, type=_Stored).metadata
        return {one.api_version.rpartition("/")[0].encode() for one in metadata.owner_references}
    return set()


def involves(change: Change, groups: set[bytes]) -> bool:
    """Whether it writes an ownerReference to, or in, an object of one of the groups."""
    value = change.after or b""
    if not any(group in value for group in groups):
        return False
    owners = _owner_groups(value)
    return bool(owners and groups & {*owners, change.key.partition(b"/")[0]})
