"""Upgrade: takes a tenant to a newer Kubernetes, one minor version at a time."""

from typing import Annotated, Literal

from msgspec import field

from hangar._api.job import RUNS_ONCE, Job, Ttl
from hangar._api.schema import (
    PHASE_COLUMN,
    TENANT_COLUMN,
    Int64,
    Off,
    Schema,
    TenantName,
    hangar_kind,
)
from hangar._api.tenant_spec import KubernetesVersion
from hangar._kube.model import Model, Status, Time

APPLYING, ROLLING = "Applying", "Rolling"


class UpgradeSpec(Model):
    tenant: TenantName
    version: KubernetesVersion
    via: Annotated[
        list[KubernetesVersion],
        Schema(
            maxItems=32, description="Patches for the minor versions in between, if not Hangar's."
        ),
    ] = []
    force: Annotated[Off, Schema(description="Go on in spite of what the check finds.")] = False
    dry_run: Annotated[Off, Schema(description="Only check.")] = False
    ttl_seconds_after_finished: Ttl = None


class RemovedApi(Model):
    """A resource that the tenant uses in a version that the target does not serve."""

    api_version: str
    resource: str
    removed_in: str
    objects: Annotated[Int64, Schema(description="Those that no other version serves.")] = 0
    requests: Annotated[Int64, Schema(description="Since the API servers started.")] = 0


class UpgradeStatus(Status):
    phase: Literal["Pending", "Applying", "Rolling", "Complete", "Failed"] | None = None
    completed_at: Time = ""
    tenant_uid: str = field(default="", name="tenantUID")
    versions: Annotated[list[str], Schema(description="Those to go through, in order.")] = []
    current_version: Annotated[str, Schema(description="The one that it is rolling to.")] = ""
    removed_apis: list[RemovedApi] = field(default=[], name="removedAPIs")
    outdated_nodes: Annotated[
        list[str], Schema(description="The first 20 whose kubelets are too old for the target.")
    ] = []


class Upgrade(Job):
    """Takes a tenant and its local nodes to a newer Kubernetes, one minor version at a time."""

    KIND = hangar_kind("Upgrade")
    COLUMNS = TENANT_COLUMN | {"Version": ("string", ".spec.version")} | PHASE_COLUMN

    spec: Annotated[UpgradeSpec, RUNS_ONCE]
    status: UpgradeStatus = field(default_factory=UpgradeStatus)

    @property
    def obstacles(self) -> list[str]:
        """What the check has found, as sentences."""
        found = []
        for api in self.status.removed_apis:
            counts = {"stored object": api.objects, "recent request": api.requests}
            uses = " and ".join(f"{n} {what}{'s' * (n != 1)}" for what, n in counts.items() if n)
            found.append(f"{api.removed_in} removes {api.resource} in {api.api_version} ({uses}).")
        if nodes := self.status.outdated_nodes:
            found.append(f"The kubelets of {', '.join(nodes)} are too old for the target.")
        return found
