"""The base classes of typed Kubernetes objects."""

import base64
from collections.abc import Callable, Mapping
from datetime import datetime
from functools import cache
from typing import Annotated, Any, ClassVar, Literal, Self, TypeVar, cast

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace

from hangar._kube.objects import Kind, Object
from hangar._support import clock
from hangar._support.errors import NotReady, Stalled

READY = "Ready"
STALLED = "Stalled"
"""True while somebody has to act."""

_MAX_MESSAGE = 2000


class Model(Struct, rename="camel"):
    """As in Go, a field that is absent has its zero value, and a zero value is not written."""

    def to_dict(self) -> Object:
        fields = {}
        for field in _fields_of(type(self)):
            value = _plain(getattr(self, field.name))
            if field.default_factory is not msgspec.NODEFAULT:
                is_absent = value in ({}, []) and not _plain(field.default_factory())
            else:
                is_absent = not value and value == field.default
            if not is_absent:
                fields[field.encode_name] = value
        return fields

    @classmethod
    def parse(cls, fields: Object) -> Self:
        """Unknown fields are left out. Raises msgspec.ValidationError for a wrong value."""
        return msgspec.convert(fields, cls)

    def copy(self) -> Self:
        return msgspec.json.decode(msgspec.json.encode(self), type=type(self))


_fields_of: Callable[[type[Model]], tuple[msgspec.structs.FieldInfo, ...]] = cache(
    msgspec.structs.fields
)


def _plain(value: object) -> object:
    if isinstance(value, Model):
        return value.to_dict()
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, dict):
        return {name: _plain(item) for name, item in value.items()}
    return base64.b64encode(value).decode() if isinstance(value, bytes) else value


class OwnerReference(Model):
    api_version: str
    kind: str
    name: str
    uid: str
    controller: bool = False
    block_owner_deletion: bool = False


class ObjectMeta(Model):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    generation: int = 0
    creation_timestamp: str | None = None
    deletion_timestamp: str | None = None
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    finalizers: list[str] = []
    owner_references: list[OwnerReference] = []
    generate_name: str = ""

    @classmethod
    def of(cls, key: str, **fields: Any) -> Self:
        """`key` is `namespace/name`, or `name` for a cluster-scoped object."""
        namespace, _, name = key.rpartition("/")
        return cls(name, namespace, **fields)


def title_of(kind: str, key: str) -> str:
    return f"{'Tenant' if kind == 'TenantControlPlane' else kind} {key.removeprefix('default/')}"


class Resource(Model):
    KIND: ClassVar[Kind]
    SELECTOR: ClassVar[str] = ""
    """A subclass with a label selector stands for the objects that it selects."""

    metadata: ObjectMeta

    def to_dict(self) -> Object:
        return self.KIND.typed(super().to_dict())

    @property
    def name(self) -> str:
        return self.metadata.name

    @property
    def namespace(self) -> str:
        return self.metadata.namespace

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}" if self.namespace else self.name

    @property
    def uid(self) -> str:
        return self.metadata.uid

    @property
    def labels(self) -> dict[str, str]:
        return self.metadata.labels

    @property
    def annotations(self) -> dict[str, str]:
        return self.metadata.annotations

    @property
    def created_at(self) -> datetime:
        return datetime.fromisoformat(str(self.metadata.creation_timestamp))

    @property
    def is_deleting(self) -> bool:
        return self.metadata.deletion_timestamp is not None

    @property
    def controller(self) -> OwnerReference | None:
        return next((owner for owner in self.metadata.owner_references if owner.controller), None)

    def as_owner(self) -> OwnerReference:
        return OwnerReference(self.KIND.api_version, self.KIND.name, self.name, self.uid, True)

    @property
    def title(self) -> str:
        """As messages name it."""
        return title_of(self.KIND.name, self.key)

    def beside(self, name: str) -> str:
        """The key of that name in this object's namespace."""
        return f"{self.namespace}/{name}"

    def is_switched_on(self, annotation: str) -> bool:
        """Any value but "false" counts, so that a typing slip does not cost data."""
        return self.annotations.get(annotation, "false").lower() != "false"


R = TypeVar("R", bound=Resource)
Time = Annotated[str, Meta(extra_json_schema={"format": "date-time"})]
_BY_TYPE = {"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["type"]}


class Condition(Model):
    type: str
    status: Literal["True", "False", "Unknown"]
    reason: str
    message: str
    last_transition_time: Time
    observed_generation: int | None = None

    @classmethod
    def of(cls, type: str, holds: bool, reason: str, message: str) -> Self:
        """It gets its time and generation when it is set on a resource."""
        return cls(type, "True" if holds else "False", reason, message[:_MAX_MESSAGE], "")

    @property
    def holds(self) -> bool:
        return self.status == "True"


class Status(Model):
    conditions: Annotated[list[Condition], Meta(extra_json_schema=_BY_TYPE)] = []


class CustomResource(Resource):
    """A subclass has a `status` that derives from Status."""

    SHORT_NAMES: ClassVar[tuple[str, ...]] = ()
    COLUMNS: ClassVar[Mapping[str, tuple[str, str]]] = {}
    """The type and the JSON path of each column of `kubectl get`."""
    SCALE: ClassVar[Mapping[str, str]] = {}

    @property
    def conditions(self) -> list[Condition]:
        status: Status = cast(Any, self).status
        return status.conditions

    def last_condition(self, type: str) -> Condition | None:
        """Whichever generation it speaks of."""
        return next((found for found in self.conditions if found.type == type), None)

    def condition(self, type: str) -> Condition | None:
        """None if it is missing, or speaks of an older generation."""
        found = self.last_condition(type)
        is_current = found and found.observed_generation in (None, self.metadata.generation)
        return found if is_current else None

    def is_true(self, type: str) -> bool:
        return (found := self.condition(type)) is not None and found.holds

    @property
    def is_ready(self) -> bool:
        return self.is_true(READY)

    @property
    def stall(self) -> Condition | None:
        """Why somebody has to act, if anybody has to."""
        return self.condition(STALLED) if self.is_true(STALLED) else None

    @property
    def reason(self) -> str:
        """The last reason of Ready."""
        return ready.reason if (ready := self.last_condition(READY)) else ""

    @property
    def message(self) -> str:
        """The last message of Ready."""
        return ready.message if (ready := self.last_condition(READY)) else ""

    def set_condition(self, condition: Condition) -> None:
        """Its time changes only with its status, so that a steady state writes nothing."""
        before = self.last_condition(condition.type)
        since = before and before.status == condition.status and before.last_transition_time
        self.remove_condition(condition.type)
        self.conditions.append(
            replace(
                condition,
                last_transition_time=since or clock.timestamp(clock.now()),
                observed_generation=self.metadata.generation,
            )
        )
        self.conditions.sort(key=lambda one: one.type)

    def remove_condition(self, type: str) -> None:
        self.conditions[:] = [found for found in self.conditions if found.type != type]

    def set_ready(self, message: str, reason: str = READY) -> None:
        self.set_condition(Condition.of(READY, True, reason, message))
        self.remove_condition(STALLED)

    def set_not_ready(self, obstacle: NotReady) -> None:
        self.set_condition(Condition.of(READY, False, obstacle.reason, str(obstacle)))
        if isinstance(obstacle, Stalled):
            self.set_condition(Condition.of(STALLED, True, obstacle.reason, str(obstacle)))
        else:
            self.remove_condition(STALLED)


C = TypeVar("C", bound=CustomResource)


class Versioned(Model):
    """Any version of a stored format, to be read before the rest."""

    format: int
