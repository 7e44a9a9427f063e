"""Checkpoint, Reset and HistoryQuery, and the annotations that size a tenant's history."""

from typing import Annotated, Literal

from msgspec import field

from hangar._api import names
from hangar._api.common import ObjectName
from hangar._api.job import RUNS_ONCE, Job, Ttl
from hangar._api.schema import (
    PHASE_COLUMN,
    TENANT_COLUMN,
    Int64,
    Schema,
    TenantName,
    hangar_kind,
)
from hangar._kube.model import Model, Status, Time

HISTORY_ANNOTATION = f"{names.HANGAR}/history"
HISTORY_SIZE_ANNOTATION = f"{names.HANGAR}/history-size"
CHECKPOINT_FINALIZER = f"{names.HANGAR}/checkpoint"
RECORDING = "Recording"
"""A tenant has this condition only while its journal is interrupted."""

_CheckpointName = Annotated[
    ObjectName, Schema(description="A Checkpoint's name. It may leave out the tenant's in front.")
]


class CheckpointSpec(Model):
    tenant: TenantName
    expires_at: Annotated[
        Time, Schema(description="If set, Hangar deletes it then, and it is never the latest.")
    ] = ""


class CheckpointStatus(Status):
    phase: Literal["Pending", "Complete", "Failed"] | None = None
    tenant_uid: str = field(default="", name="tenantUID")
    taken_at: Time = ""
    nodes: Annotated[list[str], Schema(description="The nodes whose disks it holds.")] = []
    existed: Annotated[
        bool, Schema(description="Whether the tenant's journal had it before this resource did.")
    ] = False


class Checkpoint(Job):
    """A state of a tenant that a Reset can return to, for as long as this resource exists."""

    KIND = hangar_kind("Checkpoint")
    COLUMNS = TENANT_COLUMN | PHASE_COLUMN | {"Taken": ("date", ".status.takenAt")}

    spec: Annotated[CheckpointSpec, RUNS_ONCE]
    status: CheckpointStatus = field(default_factory=CheckpointStatus)

    @property
    def label(self) -> str:
        return self.name.removeprefix(f"{self.spec.tenant}.")


class Selector(Model):
    """Objects as kubectl names them. A namespace or a CRD includes all that is in it."""

    type: Annotated[str, Schema(maxLength=320, description="A kind, a plural or a short name.")]
    name: Annotated[str, Schema(maxLength=253)] = ""
    namespace: Annotated[str, Schema(maxLength=63)] = ""

    def __str__(self) -> str:
        return f"{self.type}/{self.name}".rstrip("/")


class ResetSpec(Model):
    RULES = (
        ("!(has(self.checkpoint) && has(self.at))", "give a checkpoint or a time, not both"),
        ("!has(self.only) || self.only.all(one, has(one.name))", "each of only needs a name"),
    )

    tenant: TenantName
    checkpoint: _CheckpointName = ""
    at: Annotated[Time, Schema(description="Without this or a checkpoint, it is the latest.")] = ""
    only: Annotated[list[Selector], Schema(maxItems=100)] = []
    ttl_seconds_after_finished: Ttl = None


class ResetStatus(Status):
    phase: (
        Literal["Pending", "Writing", "RestoringDisks", "Restarting", "Complete", "Failed"] | None
    ) = None
    completed_at: Time = ""
    tenant_uid: str = field(default="", name="tenantUID")
    checkpoint: Annotated[str, Schema(description="The Checkpoint that it returns to.")] = ""
    undo_checkpoint: Annotated[
        str, Schema(description="The Checkpoint with the state from before a rewind.")
    ] = ""
    objects: Annotated[Int64 | None, Schema(description="How many it has written.")] = None
    changed_again: Annotated[
        list[str], Schema(description="The first 20 that controllers or clients keep changing.")
    ] = []
    restart_reason: Annotated[str, Schema(description="Why the control plane restarts.")] = ""


class Reset(Job):
    """Returns a running tenant to a Checkpoint or a time, once for each name and spec."""

    KIND = hangar_kind("Reset")
    COLUMNS = TENANT_COLUMN | PHASE_COLUMN

    spec: Annotated[ResetSpec, RUNS_ONCE]
    status: ResetStatus = field(default_factory=ResetStatus)


class HistoryQuerySpec(Model):
    RULES = (("!(has(self.checkpoint) && has(self.since))", "give a checkpoint or a time"),)

    tenant: TenantName
    output: Literal["Changes", "Diff"] = "Changes"
    checkpoint: _CheckpointName = ""
    since: Time = ""
    object: Selector | None = None
    namespace: Annotated[str, Schema(maxLength=63)] = ""
    continue_: Annotated[
        str, Schema(maxLength=8192, description="From the status of the query before.")
    ] = field(default="", name="continue")


class HistoryEntry(Model):
    time: Annotated[Time, Schema(description="In a gap, the change was made before this time.")]
    verb: Literal["create", "update", "delete", "gap"]
    object: str = ""
    namespace: str = ""
    field_manager: str = ""
    gap_since: Annotated[Time, Schema(description="When the gap that it lies in began.")] = ""


class HistoryQueryStatus(Status):
    phase: Literal["Pending", "Complete", "Failed"] | None = None
    completed_at: Time = ""
    begins_at: Annotated[Time, Schema(description="The earliest time in the journal.")] = ""
    changes: list[HistoryEntry] = []
    diff: Annotated[str, Schema(description="A unified diff, without secret values.")] = ""
    continue_: Annotated[str, Schema(description="Set if there is more.")] = field(
        default="", name="continue"
    )


class HistoryQuery(Job):
    """One page of a tenant's changes, or of their diff. Hangar deletes it after five minutes."""

    KIND = hangar_kind("HistoryQuery", "historyqueries")
    COLUMNS = TENANT_COLUMN | PHASE_COLUMN

    spec: Annotated[HistoryQuerySpec, RUNS_ONCE]
    status: HistoryQueryStatus = field(default_factory=HistoryQueryStatus)
