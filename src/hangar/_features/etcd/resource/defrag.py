"""EtcdDefrag."""

from typing import Annotated, Literal

from msgspec import field

from hangar._api.common import Reference
from hangar._api.job import Job
from hangar._api.schema import Int32, Int64, Schema
from hangar._features.etcd.resource.settings import OptionalQuantity, etcd_kind
from hangar._features.etcd.resource.snapshot import JOB_COLUMNS
from hangar._kube.model import Model, Status, Time


class DefragRule(Model):
    """Which members are worth defragmenting."""

    RULES = (
        (
            "!self.?all.orValue(false) || !(has(self.freeSpaceAbove) || "
            "has(self.quotaUsageAbove) || has(self.minReclaim))",
            "all leaves no room for the other fields",
        ),
        (
            "!has(self.minReclaim) || has(self.quotaUsageAbove)",
            "minReclaim goes with quotaUsageAbove",
        ),
    )

    all: bool = False
    free_space_above: Annotated[OptionalQuantity, Schema(description="By default, 200Mi.")] = None
    quota_usage_above: Annotated[str, Schema(maxLength=4, pattern="^([1-9][0-9]?|100)%$")] = ""
    min_reclaim: Annotated[OptionalQuantity, Schema(description="By default, 32Mi.")] = None


class EtcdDefragSpec(Model):
    cluster_ref: Reference
    rule: DefragRule = field(default_factory=DefragRule)
    ttl_seconds_after_finished: Annotated[Int32, Schema(minimum=0)] | None = None


class MemberOutcome(Model):
    name: str
    role: str = ""
    outcome: Literal["Pending", "Skipped", "Defragmented", "Failed"] | None = None
    reason: str = ""
    db_size_before: Int64 | None = None
    db_size_after: Int64 | None = None
    reclaimed_bytes: Int64 | None = None
    finished_at: Time = ""


class EtcdDefragStatus(Status):
    phase: Literal["Pending", "Running", "Complete", "Failed"] | None = None
    started_at: Time = ""
    completed_at: Time = ""
    defragmented: Int32 | None = None
    members: list[MemberOutcome] = []


class EtcdDefrag(Job):
    """Defragments the members of an EtcdCluster, once."""

    KIND = etcd_kind("EtcdDefrag")
    COLUMNS = JOB_COLUMNS

    spec: EtcdDefragSpec
    status: EtcdDefragStatus = field(default_factory=EtcdDefragStatus)

    @property
    def cluster_key(self) -> str:
        return self.beside(self.spec.cluster_ref.name)
