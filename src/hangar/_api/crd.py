"""Makes a CustomResourceDefinition of a model."""

import textwrap

import msgspec
from msgspec import inspect

from hangar._api import names
from hangar._api.schema import Schema
from hangar._kube.model import CustomResource
from hangar._kube.objects import CRD, Object, pruned

_OPAQUE = {"x-kubernetes-preserve-unknown-fields": True}
_SCALARS = {inspect.StrType: "string", inspect.IntType: "integer", inspect.BoolType: "boolean"}
_BOUNDS = {"min_length": "minLength", "max_length": "maxLength", "pattern": "pattern"}


def _of_struct(model: inspect.StructType) -> Object:
    properties = {}
    for field in model.fields:
        default = field.default if field.default is not msgspec.NODEFAULT else None
        own = {"default": default} if default else {}
        properties[field.encode_name] = own | _schema(field.type)
    required = [field.encode_name for field in model.fields if field.required]
    rules = Schema(*getattr(model.cls, "RULES", ())).extra_json_schema or {}
    described = {"description": textwrap.dedent(f"    {model.cls.__doc__ or ''}").strip()}
    return (
        {"type": "object", "properties": properties}
        | rules
        | pruned(described | {"required": required})
    )


def _schema(type_: inspect.Type) -> Object:
    """A structural schema, which has no references and no unions with null."""
    match type_:
        case inspect.Metadata(type=inner, extra_json_schema=keywords):
            return _schema(inner) | (keywords or {})
        case inspect.UnionType(types=types):
            given = [one for one in types if not isinstance(one, inspect.NoneType)]
            return _schema(given[0]) if len(given) == 1 else {"x-kubernetes-int-or-string": True}
        case inspect.StructType():
            return _of_struct(type_)
        case inspect.ListType(item_type=item):
            return {"type": "array", "items": _schema(item)}
        case inspect.DictType(value_type=inspect.AnyType()):
            return {"type": "object", **_OPAQUE}
        case inspect.DictType(value_type=value):
            return {"type": "object", "additionalProperties": _schema(value)}
        case inspect.LiteralType(values=values):
            return {"type": "string", "enum": list(values)}
        case inspect.AnyType():
            return dict(_OPAQUE)
    bounds = {keyword: getattr(type_, name, None) for name, keyword in _BOUNDS.items()}
    return {"type": _SCALARS[type(type_)]} | pruned(bounds)


def crd_name(model: type[CustomResource]) -> str:
    return f"{model.KIND.plural}.{model.KIND.group}"


def crd(model: type[CustomResource]) -> Object:
    kind, schema = model.KIND, _schema(inspect.type_info(model))
    schema["required"].remove("metadata")
    schema["properties"] |= {
        "apiVersion": {"type": "string"},
        "kind": {"type": "string"},
        "metadata": {"type": "object"},
    }
    columns = {**model.COLUMNS, "Age": ("date", ".metadata.creationTimestamp")}
    version = {
        "name": kind.api_version.partition("/")[2],
        "served": True,
        "storage": True,
        "schema": {"openAPIV3Schema": pruned(schema)},
        "subresources": {"status": {}} | pruned({"scale": model.SCALE}),
        "additionalPrinterColumns": [
            {"name": name, "type": type_, "jsonPath": path}
            for name, (type_, path) in columns.items()
        ],
    }
    spellings = {
        "kind": kind.name,
        "plural": kind.plural,
        "singular": kind.name.lower(),
        "categories": ["kamaji" if kind.group == names.KAMAJI else "hangar"],
        "shortNames": list(model.SHORT_NAMES),
    }
    spec = {
        "group": kind.group,
        "scope": "Namespaced" if kind.namespaced else "Cluster",
        "names": pruned(spellings),
        "versions": [version],
    }
    return CRD.new(crd_name(model), spec=spec)
