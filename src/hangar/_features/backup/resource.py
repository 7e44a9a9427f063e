"""Backup, BackupSchedule and Restore."""

from typing import Annotated, ClassVar, Literal

from msgspec import field

from hangar._api import names
from hangar._api.common import S3, Reference
from hangar._api.job import RUNS_ONCE, Job, Keep
from hangar._api.schema import (
    PHASE_COLUMN,
    REASON_COLUMN,
    TENANT_COLUMN,
    Cron,
    Int64,
    Off,
    Rules,
    Schema,
    TenantName,
    hangar_kind,
    one_of,
)
from hangar._kube.model import CustomResource, Model, Status, Time

WAITING_FOR_ENCRYPTION = "WaitingForEncryption"
SCHEDULE_ANNOTATION = f"{names.HANGAR}/schedule"
"""Names the BackupSchedule that has made a Backup."""

_ENCRYPTED_FOR_S3 = (
    "!has(self.destination.s3) || has(self.passphraseSecretRef) || self.allowUnencrypted",
    "an archive holds CA keys; for S3, give passphraseSecretRef or set allowUnencrypted",
)
_Passphrase = Annotated[
    Reference | None, Schema(description="A Secret with the key `passphrase`.")
]


class LocalFile(Model):
    """A file on the hub's machine. Only the embedded hub allows it."""

    path: Annotated[str, Schema(maxLength=4096, pattern=r"^/[^\x00-\x1f]*$")]


class Transfer(Model):
    """The archive goes to or comes from a command that forwards a port to the manager's pod."""


class Destination(Model):
    RULES = (one_of("file", "s3", "transfer"),)

    file: LocalFile | None = None
    s3: S3 | None = None
    transfer: Transfer | None = None


class RestoreSource(Destination):
    RULES = (one_of("file", "s3", "transfer", "tenant"),)

    tenant: Annotated[TenantName, Schema(description="A tenant of this namespace to clone.")] = ""
    at: Annotated[
        Time,
        Schema(
            description="A time in that tenant's history. For an archive, the journal that was "
            "shipped after it is applied up to this time."
        ),
    ] = ""


class BackupSpec(Model):
    RULES: ClassVar[Rules] = (_ENCRYPTED_FOR_S3,)

    tenant: TenantName
    destination: Destination
    passphrase_secret_ref: _Passphrase = None
    allow_unencrypted: Off = False
    volumes: Annotated[bool, Schema(description="Whether it holds local nodes' volumes too.")] = (
        False
    )


class ArchiveStatus(Status):
    phase: Literal["Pending", "Writing", "RollingBack", "Complete", "Failed"] | None = None
    completed_at: Time = ""
    keys: Int64 | None = None
    checksum: Annotated[
        str, Schema(description="The checksum of the archive without its last 32 bytes.")
    ] = ""
    manager: Annotated[str, Schema(description="The pod to connect to for a transfer.")] = ""


class BackupStatus(ArchiveStatus):
    uri: str = ""
    size_bytes: Int64 | None = None
    revision: Int64 | None = None


class Backup(Job):
    """Writes one archive of a tenant. Deleting the Backup leaves the file."""

    KIND = hangar_kind("Backup")
    COLUMNS = TENANT_COLUMN | PHASE_COLUMN

    spec: Annotated[BackupSpec, RUNS_ONCE]
    status: BackupStatus = field(default_factory=BackupStatus)


class BackupScheduleSpec(BackupSpec, kw_only=True):
    RULES = (_ENCRYPTED_FOR_S3, ("!has(self.destination.transfer)", "give a file or s3"))

    schedule: Cron
    keep: Keep = 7
    ship_journal: Annotated[
        bool,
        Schema(
            description="Whether the changes since the last archive follow it every 10 seconds."
        ),
    ] = False


class BackupScheduleStatus(Status):
    last_success_at: Time = ""


class BackupSchedule(CustomResource):
    """Makes Backups on a schedule. The path or key of its destination is a directory."""

    KIND = hangar_kind("BackupSchedule")
    COLUMNS = TENANT_COLUMN | REASON_COLUMN
    RULES = (("size(self.metadata.name) <= 200", "the name has at most 200 characters"),)

    spec: BackupScheduleSpec
    status: BackupScheduleStatus = field(default_factory=BackupScheduleStatus)


class RestoreSpec(Model):
    tenant: TenantName
    source: RestoreSource
    keep_identity: Annotated[
        bool | None,
        Schema(
            description="Whether the tenant gets the archive's CAs and ServiceAccount key even if "
            "it has another name, or has rotated them since."
        ),
    ] = None
    passphrase_secret_ref: _Passphrase = None


class RestoreStatus(ArchiveStatus):
    tenant_uid: str = field(default="", name="tenantUID")
    holding: Annotated[bool, Schema(description="Whether the Restore has stopped the tenant.")] = (
        False
    )
    resumes: Annotated[
        bool, Schema(description="Whether the tenant starts again if the Restore fails.")
    ] = False
    retained_tenant: Annotated[
        str | None,
        Schema(description="The RetainedTenant with the replaced data. Empty if there was none."),
    ] = None
    journal_files: Annotated[int, Schema(description="How many it applies after the archive.")] = 0
    failure: Annotated[str, Schema(description="Why the Restore rolls back.")] = ""


class Restore(Job):
    """Replaces a tenant's data, once for each name and spec."""

    KIND = hangar_kind("Restore")
    COLUMNS = TENANT_COLUMN | PHASE_COLUMN

    spec: Annotated[RestoreSpec, RUNS_ONCE]
    status: RestoreStatus = field(default_factory=RestoreStatus)
