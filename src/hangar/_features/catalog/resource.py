"""CatalogEntry."""

from typing import Annotated

from msgspec import field

from hangar._api import names
from hangar._api.schema import REASON_COLUMN, Embedded, Int32, Off, Schema, hangar_kind
from hangar._kube.model import CustomResource, Model, Status

ENTRY_NAME = "[a-z]([-a-z0-9]{0,38}[a-z0-9])?"
CATALOG_LABEL = f"{names.HANGAR}/catalog-entry"

_Texts = Annotated[list[Annotated[str, Schema(maxLength=253)]], Schema(maxItems=100)]


class Server(Model):
    url: Annotated[
        str, Schema(maxLength=2000, pattern=r"^https?://[-.:\[\]A-Za-z0-9_]+(/[!-~]*)?$")
    ]
    ca_bundle: Annotated[str, Schema(maxLength=65536, description="The CA to trust, as PEM.")] = ""


class Backend(Server):
    health_path: Annotated[str, Schema(maxLength=200, pattern=r"^/[!-~]*$")] = "/healthz"


class Permission(Model):
    api_groups: _Texts
    resources: _Texts
    verbs: _Texts
    resource_names: _Texts | None = None


class CatalogEntrySpec(Model):
    tenant_selector: Annotated[Embedded, Schema(description="A label selector. {} selects all.")]
    namespace_selector: Embedded | None = None
    description: Annotated[str, Schema(maxLength=2000)] = ""
    version: Annotated[str, Schema(maxLength=100, description="Hangar only displays it.")] = ""
    manifests: Annotated[
        str, Schema(default="", maxLength=2**20, description="The objects, as YAML documents.")
    ] = ""
    depends_on: Annotated[
        list[Annotated[str, Schema(pattern=f"^{ENTRY_NAME}$")]], Schema(maxItems=32)
    ] = []
    read_only: Off = False
    delete_user_data: Annotated[
        Off,
        Schema(
            description="Whether to remove Namespaces, volumes, claims, and CRDs with objects."
        ),
    ] = False
    repair_seconds: Annotated[Int32, Schema(minimum=1, maximum=86400)] = 60
    permissions: Annotated[list[Permission], Schema(maxItems=100)] = []
    credentials_namespace: Annotated[
        str,
        Schema(
            pattern=f"^{names.NAMESPACE_NAME}$",
            description="The namespace of the hub in which the provider's kubeconfigs are kept.",
        ),
    ] = names.SYSTEM_NAMESPACE
    backend: Backend | None = None
    mcp: Server | None = None


class OutdatedTenant(Model):
    tenant: str
    message: str


class CatalogEntryStatus(Status):
    tenants: Int32 | None = None
    in_step: Int32 | None = None
    behind: Annotated[
        list[OutdatedTenant], Schema(description="The first 20 tenants that are not up to date.")
    ] = []


class CatalogEntry(CustomResource):
    """Objects to keep in the tenants that it selects, and the provider that serves them."""

    KIND = hangar_kind("CatalogEntry", "catalogentries", namespaced=False)
    SHORT_NAMES = ("ce",)
    COLUMNS = {
        "Tenants": ("integer", ".status.tenants"),
        "In step": ("integer", ".status.inStep"),
        **REASON_COLUMN,
    }
    RULES = (
        (
            f"self.metadata.name.matches('^{ENTRY_NAME}$')",
            "the name starts with a letter, and has at most 40 letters, digits and dashes",
        ),
    )

    spec: CatalogEntrySpec
    status: CatalogEntryStatus = field(default_factory=CatalogEntryStatus)
