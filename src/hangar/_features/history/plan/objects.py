"""Stored values as the objects that they are, and the names by which users choose them."""

from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

import msgspec

from hangar._features.history.resource import Selector
from hangar._kube import protobuf
from hangar._kube.model import Model, ObjectMeta
from hangar._kube.objects import CRD, Kind, Object, dig
from hangar._storage.resources import is_shadowed, plural_in

NAMESPACES, SERVICES = b"namespaces/", b"services/specs/"
CRDS = f"{CRD.group}/{CRD.plural}/".encode()
IP_ADDRESSES = b"ipaddresses/"

_SHORT_NAMES = {
    "cj": "cronjobs",
    "cm": "configmaps",
    "crd": "customresourcedefinitions",
    "crds": "customresourcedefinitions",
    "csr": "certificatesigningrequests",
    "deploy": "deployments",
    "ds": "daemonsets",
    "ep": "endpoints",
    "ev": "events",
    "hpa": "horizontalpodautoscalers",
    "ing": "ingresses",
    "limits": "limitranges",
    "netpol": "networkpolicies",
    "no": "nodes",
    "ns": "namespaces",
    "pc": "priorityclasses",
    "pdb": "poddisruptionbudgets",
    "po": "pods",
    "pv": "persistentvolumes",
    "pvc": "persistentvolumeclaims",
    "quota": "resourcequotas",
    "rc": "replicationcontrollers",
    "rs": "replicasets",
    "sa": "serviceaccounts",
    "sc": "storageclasses",
    "sts": "statefulsets",
    "svc": "services",
}


class _Identity(Model):
    api_version: str
    kind: str
    metadata: ObjectMeta


def _identity_in(value: bytes) -> _Identity | None:
    with suppress(msgspec.MsgspecError, *protobuf.MALFORMED):
        if value.startswith(protobuf.MAGIC):
            metadata = ObjectMeta.parse(protobuf.metadata_of(value))
            return _Identity(*protobuf.type_of(value), metadata)
        return msgspec.json.decode(value, type=_Identity)
    return None


def _identity_by(key: bytes) -> _Identity:
    """Of a value that Hangar cannot read, such as one under the user's own encryption."""
    *directory, name = key.decode(errors="replace").split("/")
    depth = 2 if directory and ("." in directory[0] or directory[0] == "services") else 1
    return _Identity("", "", ObjectMeta(name, "/".join(directory[depth:])))


class StoredObject:
    def __init__(self, key: bytes, value: bytes, *, was_encrypted: bool = False) -> None:
        """The value is plain text."""
        self.key, self.value, self.was_encrypted = key, value, was_encrypted
        identity = _identity_in(value) or _identity_by(key)
        self.metadata = metadata = identity.metadata
        directory = key.decode(errors="replace").rsplit("/", 1 + bool(metadata.namespace))[0]
        self.kind = Kind(
            identity.api_version, identity.kind, plural_in(directory), bool(metadata.namespace)
        )

    @cached_property
    def content(self) -> Object:
        """Empty if it cannot be read."""
        with suppress(msgspec.MsgspecError, *protobuf.MALFORMED):
            if self.value.startswith(protobuf.MAGIC):
                return protobuf.decode(self.value)
            return msgspec.json.decode(self.value, type=Object)
        return {}

    @property
    def name(self) -> str:
        """As `kubectl get -o name` prints it."""
        kind = self.kind
        type_ = f"{kind.name.lower() or kind.plural}.{kind.group}".rstrip(".")
        return f"{type_}/{self.metadata.name}"

    @property
    def title(self) -> str:
        return self.name + f" in {self.metadata.namespace}" * self.kind.namespaced

    @property
    def path(self) -> str:
        return self.kind.path(f"{self.metadata.namespace}/{self.metadata.name}".lstrip("/"))

    @property
    def is_deleting(self) -> bool:
        return self.metadata.deletion_timestamp is not None


class Pair(NamedTuple):
    """One key, earlier and later."""

    key: bytes
    before: StoredObject | None
    after: StoredObject | None

    @property
    def either(self) -> StoredObject:
        found = self.after or self.before
        assert found
        return found

    @property
    def is_same_object(self) -> bool:
        before, after = self.before, self.after
        return bool(before and after and before.metadata.uid == after.metadata.uid)


def is_type(typed: str, kind: Kind) -> bool:
    name, _, group = typed.lower().partition(".")
    version = kind.api_version.rpartition("/")[2]
    spellings = kind.name.lower() or kind.plural.removesuffix("s"), kind.plural
    is_in_group = group in (kind.group, f"{version}.{kind.group}") or not (
        group or is_shadowed(kind.plural, kind.group)
    )
    return is_in_group and _SHORT_NAMES.get(name, name) in spellings


def selects(selector: Selector, stored: StoredObject) -> bool:
    """Without a namespace, it selects in all."""
    kind, metadata = stored.kind, stored.metadata
    if selector.name and is_type(selector.type, Kind("v1", "Namespace", "namespaces")):
        own = metadata.name if stored.key.startswith(NAMESPACES) else metadata.namespace
        return own == selector.name
    if is_type(selector.type, CRD) and f"{kind.plural}.{kind.group}" == selector.name:
        return True
    is_there = not kind.namespaced or selector.namespace in ("", metadata.namespace)
    return is_there and selector.name in ("", metadata.name) and is_type(selector.type, kind)


def service_of(address: StoredObject) -> StoredObject:
    """An IPAddress stands for the Service that has it."""
    parent = dig(address.content, "spec.parentRef", {})
    return StoredObject(SERVICES + f"{parent.get('namespace')}/{parent.get('name')}".encode(), b"")
