"""EtcdDefrag."""

from typing import Annotated, Literal

from pydantic import ConfigDict, Field

from hangar._api.etcd.location import Reference
from hangar._api.etcd.settings import Int64, Quantity
from hangar._api.schema import Conditions, Int32, Model, Time, rules


class Rule(Model):
    """Which members are worth defragmenting."""

    model_config = ConfigDict(
        json_schema_extra=rules(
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
    )

    all: bool | None = None
    free_space_above: Quantity | None = Field(default=None, description="200Mi if not given.")
    quota_usage_above: (
        Annotated[str, Field(max_length=4, pattern="^([1-9][0-9]?|100)%$")] | None
    ) = None
    min_reclaim: Quantity | None = Field(default=None, description="32Mi if not given.")


class EtcdDefragSpec(Model):
    cluster_ref: Reference
    rule: Rule = Field(default_factory=Rule)
    ttl_seconds_after_finished: Annotated[Int32, Field(ge=0)] | None = None


class MemberOutcome(Model):
    name: str
    role: str | None = None
    outcome: Literal["Pending", "Skipped", "Defragmented", "Failed"] | None = None
    reason: str | None = None
    db_size_before: Int64 | None = None
    db_size_after: Int64 | None = None
    reclaimed_bytes: Int64 | None = None
    finished_at: Time | None = None


class EtcdDefragStatus(Model):
    conditions: Conditions | None = None
    phase: Literal["Pending", "Running", "Complete", "Failed"] | None = None
    started_at: Time | None = None
    completed_at: Time | None = None
    defragmented: Int32 | None = None
    members: list[MemberOutcome] | None = None


class EtcdDefrag(Model):
    """Defragments the members of an EtcdCluster, once."""

    spec: EtcdDefragSpec
    status: EtcdDefragStatus | None = None
