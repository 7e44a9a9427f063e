"""CatalogEntry."""

from typing import Annotated

from pydantic import ConfigDict, Field

from hangar._api import names
from hangar._api.schema import Conditions, Embedded, Int32, Model, rules

_NAME = names.CATALOG_ENTRY_NAME
_Url = Annotated[str, Field(max_length=2000, pattern=r"^https?://[-.:\[\]A-Za-z0-9_]+(/[!-~]*)?$")]
_Texts = Annotated[list[Annotated[str, Field(max_length=253)]], Field(max_length=100)]


class Server(Model):
    url: _Url
    ca_bundle: str | None = Field(default=None, max_length=65536, description="As PEM.")


class Backend(Server):
    health_path: str = Field(default="/healthz", max_length=200, pattern=r"^/[!-~]*$")


class Permission(Model):
    api_groups: _Texts
    resources: _Texts
    verbs: _Texts
    resource_names: _Texts | None = None


class CatalogEntrySpec(Model):
    description: str | None = Field(default=None, max_length=2000)
    version: str | None = Field(default=None, max_length=100, description="For people.")
    tenant_selector: Embedded = Field(description="A label selector. {} selects all.")
    namespace_selector: Embedded | None = None
    manifests: str = Field(default="", max_length=2**20, description="YAML documents.")
    depends_on: (
        Annotated[list[Annotated[str, Field(pattern=f"^{_NAME}$")]], Field(max_length=32)] | None
    ) = None
    read_only: bool = False
    delete_user_data: bool = Field(
        default=False, description="Whether to remove Namespaces, and CRDs that have objects."
    )
    repair_seconds: Int32 = Field(default=60, ge=1, le=86400)
    permissions: Annotated[list[Permission], Field(max_length=100)] | None = None
    credentials_namespace: str = Field(
        default=names.SYSTEM_NAMESPACE,
        pattern=f"^{names.NAMESPACE_NAME}$",
        description="Of the hub, for the provider's kubeconfigs.",
    )
    backend: Backend | None = None
    mcp: Server | None = None


class Straggler(Model):
    tenant: str
    message: str


class CatalogEntryStatus(Model):
    conditions: Conditions | None = None
    tenants: Int32 | None = None
    in_step: Int32 | None = None
    behind: list[Straggler] | None = Field(default=None, description="The first 20.")


class CatalogEntry(Model):
    """Objects to keep in the tenants that it selects, and the provider that serves them."""

    model_config = ConfigDict(
        json_schema_extra=rules(
            (
                f"self.metadata.name.matches('^{_NAME}$')",
                "the name starts with a letter, and has at most 40 letters, digits and dashes",
            )
        )
    )

    spec: CatalogEntrySpec
    status: CatalogEntryStatus | None = None
