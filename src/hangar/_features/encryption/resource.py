"""Encryption: how the tenant of the same name keeps its data encrypted at rest."""

from datetime import datetime
from typing import Annotated, Literal

from msgspec import Meta, field

from hangar._api import names
from hangar._api.schema import (
    PHASE_COLUMN,
    REASON_COLUMN,
    SET,
    Cron,
    Int32,
    Int64,
    Schema,
    hangar_kind,
)
from hangar._api.tenant import REQUEST_ANNOTATION
from hangar._kms.settings import Pkcs11, PluginSettings, ThirdParty, Vault
from hangar._kube.model import CustomResource, Model, Status, Time
from hangar._support import clock

ROTATE_KEY_ANNOTATION = f"{names.HANGAR}/rotate-key"
KEYS_FINALIZER = f"{names.HANGAR}/encryption-keys"
KEYRING_SECRET = "encryption-keys"

ENCRYPTED = "Encrypted"
KMS_DEGRADED = "KMSPluginsDegraded"
TOKEN_EXPIRING = "TokenExpiring"
LASTING_TOKEN = "give AppRole credentials, or a token of `vault token create -orphan -period=768h`"

_STALE_AFTER_INTERVALS = 4
_Resource = Annotated[
    str, Schema(maxLength=253, pattern=r"^[a-z][-a-z0-9]*(\.[a-z0-9][-a-z0-9]*)*$")
]
_Short = Annotated[str, Schema(maxLength=1024)]


class Local(Model):
    """A key that Hangar makes, and keeps in a Secret of the hub."""


class KeyProvider(Model):
    RULES = (
        (
            "[has(self.local), has(self.vault), has(self.pkcs11), has(self.plugin)]"
            ".exists_one(given, given)",
            "give one of local, vault, pkcs11, plugin, and remove any earlier one",
        ),
    )

    local: Local | None = None
    vault: Vault | None = None
    pkcs11: Pkcs11 | None = None
    plugin: ThirdParty | None = None

    @property
    def remote(self) -> PluginSettings | None:
        return self.vault or self.pkcs11 or self.plugin


class EncryptionSpec(Model):
    provider: Annotated[KeyProvider, Schema(description="By default, the key is local.")] = field(
        default_factory=KeyProvider
    )
    resources: Annotated[
        list[_Resource],
        Schema(
            (
                "self.all(r, !(r in ['events', 'events.events.k8s.io']))",
                "events expire by themselves, and cannot be rewritten",
            ),
            default=["secrets"],
            minItems=1,
            maxItems=32,
            description="The resources to encrypt, such as configmaps or widgets.example.com.",
            **SET,
        ),
    ] = field(default_factory=lambda: ["secrets"])
    rotation_schedule: Cron = ""
    health_interval_seconds: Annotated[Int32, Schema(minimum=1, maximum=600)] = 30


class KeyStatus(Model):
    key_id: Annotated[str, Schema(description="0 stands for no encryption.")] = field(name="keyID")
    provider: str
    role: Literal["Write", "Read"]
    objects: Int64 | None = None
    created_at: Time = ""


class HealthReport(Model):
    node_name: Annotated[str, Schema(description="The replica that the plugin runs in.")]
    key_id: str = field(name="keyID")
    status: Literal["Healthy", "Unhealthy", "Error"]
    last_checked_time: Time
    remote_key_id: _Short = field(default="", name="remoteKeyID")
    detail: _Short = ""


class PreflightResult(Model):
    status: Literal["Succeeded", "Failed"]
    config_hash: str
    remote_key_id: _Short = field(default="", name="remoteKeyID")
    reason: _Short = ""
    login_refused: Annotated[
        bool, Schema(description="Whether it is not tried again, lest the KMS lock the login.")
    ] = False


class PreflightStatus(Model):
    observed_config_hash: str = ""
    result: PreflightResult | None = None


class KmsStatus(Model):
    health_reports: Annotated[
        list[HealthReport],
        Meta(
            extra_json_schema={
                "x-kubernetes-list-type": "map",
                "x-kubernetes-list-map-keys": ["nodeName", "keyID"],
            }
        ),
    ] = []
    preflight: PreflightStatus = field(default_factory=PreflightStatus)


class EncryptionStatus(Status):
    phase: (
        Literal["Preflight", "Distributing", "Promoting", "Rewriting", "Retiring", "Complete"]
        | None
    ) = None
    keys: list[KeyStatus] = []
    counted_at: Time = ""
    observed_request: Annotated[
        str, Schema(description=f"The annotation {REQUEST_ANNOTATION}, as it was last seen.")
    ] = ""
    encryption_status: KmsStatus = field(default_factory=KmsStatus)


class Encryption(CustomResource):
    """Encrypts the tenant of the same name at rest. Deleting it decrypts the data first."""

    KIND = hangar_kind("Encryption")
    COLUMNS = PHASE_COLUMN | REASON_COLUMN
    RULES = ((f"self.metadata.name.matches('^{names.TENANT_NAME}$')", "the name is a tenant's"),)

    spec: Annotated[EncryptionSpec, Schema(default={})] = field(default_factory=EncryptionSpec)
    status: EncryptionStatus = field(default_factory=EncryptionStatus)

    @property
    def request(self) -> str:
        return self.annotations.get(REQUEST_ANNOTATION, "")

    @property
    def has_new_request(self) -> bool:
        return self.request != self.status.observed_request

    @property
    def health_reports(self) -> list[HealthReport]:
        return self.status.encryption_status.health_reports

    def health(self, report: HealthReport) -> str:
        """The report's status, or Unknown if it is stale."""
        age = (clock.now() - datetime.fromisoformat(report.last_checked_time)).total_seconds()
        is_stale = age > _STALE_AFTER_INTERVALS * self.spec.health_interval_seconds + 1
        return "Unknown" if is_stale else report.status

    def agreed_remote_id(self, number: int) -> str | None:
        """The version of that key's remote key, if every replica reports the same."""
        seen = {
            report.remote_key_id if self.health(report) == "Healthy" else None
            for report in self.health_reports
            if report.key_id == str(number)
        }
        return seen.pop() if len(seen) == 1 else None
