"""Backup, BackupSchedule and Restore."""

from typing import Annotated, Literal

from pydantic import ConfigDict, Field

from hangar._api import names
from hangar._api.etcd.location import Bucket, Reference
from hangar._api.etcd.settings import Int64
from hangar._api.schema import Conditions, Int32, Model, Time, checked, one_of, rules

_TenantName = Annotated[str, Field(max_length=63, pattern=f"^{names.TENANT_NAME}$")]
_ONCE = checked(("self == oldSelf", "it runs once; create another"))
_ENCRYPTED_FOR_S3 = (
    "!has(self.destination.s3) || has(self.passphraseSecretRef) || self.allowUnencrypted",
    "an archive holds CA keys; for S3, give passphraseSecretRef or set allowUnencrypted",
)


class LocalFile(Model):
    """Only with the embedded hub."""

    path: str = Field(max_length=4096, pattern=r"^/[^\x00-\x1f]*$")


class Transfer(Model):
    """To or from a command that forwards a port to the manager's pod."""


class Place(Model):
    model_config = ConfigDict(json_schema_extra=rules(one_of("file", "s3", "transfer")))

    file: LocalFile | None = None
    s3: Bucket | None = Field(default=None, alias="s3")
    transfer: Transfer | None = None


class Origin(Place):
    model_config = ConfigDict(json_schema_extra=rules(one_of("file", "s3", "transfer", "tenant")))

    tenant: _TenantName | None = Field(default=None, description="One to clone.")


class BackupSpec(Model):
    model_config = ConfigDict(json_schema_extra=rules(_ENCRYPTED_FOR_S3))

    tenant: _TenantName
    destination: Place
    passphrase_secret_ref: Reference | None = Field(
        default=None, description="A Secret with the key `passphrase`."
    )
    allow_unencrypted: bool = False


class Progress(Model):
    conditions: Conditions | None = None
    phase: Literal["Pending", "Writing", "Complete", "Failed"] | None = None
    completed_at: Time | None = None
    keys: Int64 | None = None
    checksum: str | None = Field(
        default=None, description="Of all but the archive's last 32 bytes."
    )
    manager: str | None = Field(default=None, description="The pod for a transfer.")


class BackupStatus(Progress):
    uri: str | None = None
    size_bytes: Int64 | None = None
    revision: Int64 | None = None


class Backup(Model):
    """Writes one archive of a tenant. Deleting it leaves the file."""

    spec: Annotated[BackupSpec, _ONCE]
    status: BackupStatus | None = None


class BackupScheduleSpec(BackupSpec):
    model_config = ConfigDict(
        json_schema_extra=rules(
            _ENCRYPTED_FOR_S3, ("!has(self.destination.transfer)", "give a file or s3")
        )
    )

    schedule: str = Field(max_length=200, description="A cron expression, in UTC.")
    keep: Int32 = Field(default=7, ge=1, le=1000)


class BackupScheduleStatus(Model):
    conditions: Conditions | None = None
    last_success_at: Time | None = None


class BackupSchedule(Model):
    """Makes Backups. Its destination's path or key is a directory."""

    model_config = ConfigDict(
        json_schema_extra=rules(
            ("size(self.metadata.name) <= 200", "the name has at most 200 characters")
        )
    )

    spec: BackupScheduleSpec
    status: BackupScheduleStatus | None = None


class RestoreSpec(Model):
    tenant: _TenantName
    source: Origin
    passphrase_secret_ref: Reference | None = None


class RestoreStatus(Progress):
    tenant_uid: str | None = Field(default=None, alias="tenantUID")
    holding: bool | None = Field(default=None, description="Whether it has stopped the tenant.")


class Restore(Model):
    """Replaces a tenant's data and CAs, once. Its spec stays as it is."""

    spec: Annotated[RestoreSpec, _ONCE]
    status: RestoreStatus | None = None
