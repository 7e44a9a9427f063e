"""Encryption: how the tenant of the same name keeps its data encrypted at rest."""

from typing import Annotated, Literal

from pydantic import ConfigDict, Field

from hangar._api import names
from hangar._api.etcd.location import Reference
from hangar._api.etcd.settings import Int64
from hangar._api.schema import Conditions, Embedded, Int32, Model, Time, rules

_WORD = "[A-Za-z0-9_][-A-Za-z0-9_.]*"
_Path = Annotated[str, Field(max_length=200, pattern=f"^{_WORD}(/{_WORD})*$")]
_Text = Annotated[str, Field(max_length=4096, pattern=r"^[^\x00]*$")]
_Label = Annotated[str, Field(min_length=1, max_length=200, pattern=r"^[^\x00-\x1f]*$")]
_SECURE = r"https://([-A-Za-z0-9.]+|\[[0-9a-fA-F:]+\])"
_LOOPBACK = r"http://(127\.0\.0\.1|localhost|\[::1\])"
_PLURAL = "[a-z][-a-z0-9]*"
_Resource = Annotated[str, Field(max_length=253, pattern=rf"^{_PLURAL}(\.[a-z0-9][-a-z0-9]*)*$")]
_KINDS = "[has(self.local), has(self.vault), has(self.pkcs11), has(self.plugin)]"


class Local(Model):
    """A key that Hangar makes, and keeps in a Secret of the hub."""


class Remote(Model):
    """What the plugin's process gets."""

    secret_ref: Reference | None = Field(default=None, description="Its credentials, as files.")
    env: Annotated[dict[str, _Text], Field(max_length=64)] | None = None
    image: _Label | None = Field(default=None, description="On a cluster. By default, Hangar's.")
    volume_mounts: list[Embedded] | None = Field(
        default=None, description="On a cluster, of the tenant's additionalVolumes."
    )


class Vault(Remote):
    """The credentials are token, or role-id and secret-id, and ca.crt if it is needed."""

    address: str = Field(max_length=512, pattern=f"^({_SECURE}|{_LOOPBACK})(:[0-9]{{1,5}})?/?$")
    key: str = Field(max_length=200, pattern=f"^{_WORD}$")
    mount: _Path = "transit"
    namespace: _Path | None = None
    server_name: Annotated[str, Field(max_length=253, pattern=f"^{_WORD}$")] | None = None
    app_role_mount: _Path = "approle"


class Pkcs11(Remote):
    """The credential is pin."""

    module: str = Field(max_length=4096, pattern=r"^/[^\x00-\x1f]*$")
    token: _Label
    key: _Label = Field(description="The label of an AES key.")


class ThirdParty(Remote):
    """Any KMS v2 plugin."""

    command: list[_Text] = Field(
        min_length=1,
        max_length=100,
        description="{socket} stands for the socket's path, and {files} for the credentials'.",
    )


class Provider(Model):
    model_config = ConfigDict(
        json_schema_extra=rules(
            (
                f"{_KINDS}.exists_one(given, given)",
                "give one of local, vault, pkcs11, plugin, and remove any earlier one",
            )
        )
    )

    local: Local | None = None
    vault: Vault | None = None
    pkcs11: Pkcs11 | None = Field(default=None, alias="pkcs11")
    plugin: ThirdParty | None = None

    @property
    def remote(self) -> Remote | None:
        return self.vault or self.pkcs11 or self.plugin


class EncryptionSpec(Model):
    provider: Provider | None = Field(default=None, description="By default, local.")
    resources: list[_Resource] = Field(
        default=["secrets"],
        min_length=1,
        max_length=32,
        description="Such as configmaps, or widgets.example.com.",
        json_schema_extra={"x-kubernetes-list-type": "set"}
        | rules(
            (
                "self.all(r, !(r in ['events', 'events.events.k8s.io']))",
                "events expire by themselves, and cannot be rewritten",
            )
        ),
    )
    rotation_schedule: str | None = Field(
        default=None, max_length=200, description="A cron expression, in UTC."
    )
    health_interval_seconds: Int32 = Field(default=30, ge=1, le=600)


class KeyStatus(Model):
    key_id: str = Field(alias="keyID", description="0 stands for no encryption.")
    provider: str
    role: Literal["Write", "Read"]
    objects: Int64 | None = None
    created_at: Time | None = None


class HealthReport(Model):
    node_name: str = Field(description="The replica.")
    key_id: str = Field(alias="keyID")
    status: Literal["Healthy", "Unhealthy", "Error"]
    last_checked_time: Time
    remote_key_id: str | None = Field(default=None, alias="remoteKeyID", max_length=1024)
    detail: str | None = Field(default=None, max_length=1024)


class PreflightResult(Model):
    status: Literal["Succeeded", "Failed"]
    config_hash: str
    remote_key_id: str | None = Field(default=None, alias="remoteKeyID", max_length=1024)
    reason: str | None = Field(default=None, max_length=1024)


class Preflight(Model):
    observed_config_hash: str | None = None
    result: PreflightResult | None = None


class KmsStatus(Model):
    health_reports: list[HealthReport] | None = Field(
        default=None,
        json_schema_extra={
            "x-kubernetes-list-type": "map",
            "x-kubernetes-list-map-keys": ["nodeName", "keyID"],
        },
    )
    preflight: Preflight | None = None


class EncryptionStatus(Model):
    conditions: Conditions | None = None
    phase: (
        Literal["Preflight", "Distributing", "Promoting", "Rewriting", "Retiring", "Complete"]
        | None
    ) = None
    keys: list[KeyStatus] | None = None
    counted_at: Time | None = None
    observed_request: str | None = Field(
        default=None, description=f"The annotation {names.REQUEST_ANNOTATION}, as last seen."
    )
    encryption_status: KmsStatus | None = None


class Encryption(Model):
    """Of the tenant with the same name. Deleting it decrypts the data first."""

    model_config = ConfigDict(
        json_schema_extra=rules(
            (f"self.metadata.name.matches('^{names.TENANT_NAME}$')", "the name is a tenant's")
        )
    )

    spec: EncryptionSpec = Field(default_factory=EncryptionSpec, json_schema_extra={"default": {}})
    status: EncryptionStatus | None = None
