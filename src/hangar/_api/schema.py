"""The annotations with which a model says what its CRD validates.

A model's docstring is its description, and its RULES are pairs of a CEL rule and a message. A
default that is not a zero value becomes the CRD's default.
"""

from collections.abc import Sequence
from typing import Annotated, Any

from msgspec import Meta

from hangar._api import names
from hangar._kube.objects import Kind

Rules = Sequence[tuple[str, str]]


def Schema(*rules: tuple[str, str], **keywords: object) -> Meta:
    """OpenAPI keywords and CEL rules for one field. Only the API server checks them."""
    checks = [{"rule": rule, "message": message} for rule, message in rules]
    return Meta(
        extra_json_schema=keywords | ({"x-kubernetes-validations": checks} if rules else {})
    )


def one_of(*fields: str) -> tuple[str, str]:
    given = ", ".join(f"has(self.{field})" for field in fields)
    return f"[{given}].exists_one(given, given)", f"give one of {', '.join(fields)}"


def hangar_kind(name: str, plural: str = "", *, namespaced: bool = True) -> Kind:
    return Kind(f"{names.HANGAR}/v1alpha1", name, plural or f"{name.lower()}s", namespaced)


Embedded = dict[str, Any]
"""One of Kubernetes' own types, which Hangar passes on without looking inside."""
Int32 = Annotated[int, Schema(format="int32")]
Int64 = Annotated[int, Schema(format="int64")]
PortNumber = Annotated[Int32, Schema(minimum=1, maximum=65535)]
Off = Annotated[bool, Schema(default=False)]
"""A switch that the API server fills in as false."""
TenantName = Annotated[str, Schema(maxLength=63, pattern=f"^{names.TENANT_NAME}$")]
Cron = Annotated[str, Schema(maxLength=200, description="A cron expression, in UTC.")]
SET: dict[str, Any] = {"x-kubernetes-list-type": "set"}

REASON_COLUMN = {"Status": ("string", '.status.conditions[?(@.type=="Ready")].reason')}
PHASE_COLUMN = {"Phase": ("string", ".status.phase")}
TENANT_COLUMN = {"Tenant": ("string", ".spec.tenant")}
