"""Pool, and the labels of the tenants that are made for a test."""

from typing import Annotated

from msgspec import field

from hangar._api import names
from hangar._api.common import Metadata
from hangar._api.schema import REASON_COLUMN, Embedded, Int32, Schema, TenantName, hangar_kind
from hangar._api.tenant import Tenant
from hangar._features.nodes.resource import MAX_NODES
from hangar._kube.model import CustomResource, Model, Status

POOL_LABEL = f"{names.HANGAR}/pool"
POOL_STATE_LABEL = f"{names.HANGAR}/pool-state"
STARTING, WARM, CLAIMED = "starting", "warm", "claimed"

# Labels and not annotations, since a change to an annotation has the tenant reconciled.
TEMPORARY_LABEL = f"{names.HANGAR}/temporary"
EXPIRES_AFTER_LABEL = f"{names.HANGAR}/expires-after-seconds"
RENEWED_LABEL = f"{names.HANGAR}/renewed-at"


def pool_state(tenant: Tenant) -> str | None:
    return tenant.labels.get(POOL_STATE_LABEL)


class TenantTemplate(Model):
    spec: Annotated[Embedded, Schema(description="The spec of a TenantControlPlane.")]
    metadata: Metadata = field(default_factory=Metadata)


class PoolSpec(Model):
    RULES = (
        ("!(has(self.template) && has(self.source))", "give a template or a source, not both"),
    )

    size: Annotated[
        Int32, Schema(minimum=0, maximum=100, description="How many unclaimed tenants it keeps.")
    ]
    max_starting: Annotated[Int32, Schema(minimum=1, maximum=100)] = 2
    template: TenantTemplate | None = None
    source: Annotated[TenantName, Schema(description="A tenant of this namespace to clone.")] = ""
    nodes: Annotated[
        Int32,
        Schema(minimum=0, maximum=MAX_NODES, description="Real nodes for each, on one machine."),
    ] = 0


class PoolStatus(Status):
    warm: Int32 | None = None
    starting: Int32 | None = None


class Pool(CustomResource):
    """Keeps tenants started, for tests to claim. Deleting it leaves the claimed ones."""

    KIND = hangar_kind("Pool")
    COLUMNS = {
        "Size": ("integer", ".spec.size"),
        "Warm": ("integer", ".status.warm"),
        **REASON_COLUMN,
    }
    RULES = (
        (
            "self.metadata.name.matches('^[a-z][-a-z0-9]{0,39}$')",
            "the name starts with a letter, and has at most 40 letters, digits and dashes",
        ),
    )

    spec: PoolSpec
    status: PoolStatus = field(default_factory=PoolStatus)
