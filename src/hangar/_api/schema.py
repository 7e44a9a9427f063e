"""The vocabulary of the resource models, and their translation to OpenAPI as CRDs want it."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, WithJsonSchema
from pydantic.alias_generators import to_camel

from hangar._kube.objects import Object


class Model(BaseModel):
    """A literal default becomes the CRD's default. A `default_factory` stays on our side."""

    model_config = ConfigDict(
        alias_generator=to_camel, defer_build=True, frozen=True, hide_input_in_errors=True
    )


def rules(*checks: tuple[str, str]) -> dict[str, Any]:
    """CEL validation, from pairs of a rule and its message."""
    return {"x-kubernetes-validations": [{"rule": rule, "message": why} for rule, why in checks]}


def one_of(*fields: str) -> tuple[str, str]:
    given = ", ".join(f"has(self.{field})" for field in fields)
    return f"[{given}].exists_one(given, given)", f"give one of {', '.join(fields)}"


def checked(*checks: tuple[str, str]) -> Any:
    return Field(json_schema_extra=rules(*checks))


def crd_default(model: type[Model], value: Object) -> Any:
    """For an object that the CRD fills in as a whole when it is missing."""
    return Field(
        default_factory=lambda: model.model_validate(value), json_schema_extra={"default": value}
    )


_OPAQUE = {"x-kubernetes-preserve-unknown-fields": True}

Embedded = Annotated[dict[str, Any], WithJsonSchema({"type": "object", **_OPAQUE})]
"""One of Kubernetes' own types, which Hangar passes on without looking inside."""

AnyValue = Annotated[Any, WithJsonSchema(_OPAQUE)]
IntOrString = Annotated[int | str, WithJsonSchema({"x-kubernetes-int-or-string": True})]
Time = Annotated[str, WithJsonSchema({"type": "string", "format": "date-time"})]
Int32 = Annotated[int, Field(json_schema_extra={"format": "int32"})]
PortNumber = Annotated[Int32, Field(ge=1, le=65535)]


class Condition(Model):
    type: str
    status: Literal["True", "False", "Unknown"]
    reason: str
    message: str
    last_transition_time: Time
    observed_generation: int | None = None


Conditions = Annotated[
    list[Condition],
    Field(
        json_schema_extra={"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["type"]}
    ),
]


def openapi(model: type[Model]) -> Object:
    """A structural schema: no references, no unions with null, no titles."""
    root = model.model_json_schema()
    definitions = root.pop("$defs", {})

    def convert(node: Object) -> Object:
        node = {name: value for name, value in node.items() if name != "title"}
        if choices := node.pop("anyOf", None):
            node = convert(choices[0]) | node
        if reference := node.pop("$ref", None):
            node = convert(definitions[reference.rpartition("/")[2]]) | node
        if node.get("default", True) is None:
            del node["default"]
        if "properties" in node:
            node["properties"] = {k: convert(v) for k, v in node["properties"].items()}
        for name in ("items", "additionalProperties"):
            if name in node:
                node[name] = convert(node[name])
        return node

    return convert(root)
