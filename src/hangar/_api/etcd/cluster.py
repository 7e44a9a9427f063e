"""EtcdCluster."""

from typing import Annotated, Literal

from pydantic import ConfigDict, Field

from hangar._api import names
from hangar._api.etcd.defrag import Rule
from hangar._api.etcd.location import Location, Reference, Source
from hangar._api.etcd.settings import Int64, Settings, Storage
from hangar._api.etcd.tls import Tls, is_mutual
from hangar._api.schema import Conditions, Int32, Model, Time, crd_default, rules


class Auth(Model):
    enabled: bool | None = None
    root_credentials_secret_ref: Reference | None = Field(
        default=None, description="A Secret with root's `password`. Optional with mutual TLS."
    )


class _Restoring(Model):
    checksum: Annotated[str, Field(max_length=71, pattern="^sha256:[0-9a-f]{64}$")] | None = None
    bump_revision: Annotated[Int64, Field(ge=1, le=2**60)] | None = None


class Restore(_Restoring):
    source: Source


class Bootstrap(Model):
    restore: Restore | None = None


class Recovery(_Restoring):
    """Replaces all members by a new cluster, with the data of one of them or of a snapshot."""

    model_config = ConfigDict(
        json_schema_extra=rules(
            ("has(self.source) != has(self.fromMember)", "give one of source and fromMember")
        )
    )

    id: str = Field(min_length=1, max_length=63, description="Any text. Each is tried once.")
    cluster_id: str = Field(
        alias="clusterID", max_length=16, description="The status.clusterID that it replaces."
    )
    from_member: Annotated[str, Field(max_length=63)] | None = None
    source: Source | None = None


class AsDataStore(Model):
    name: Annotated[str, Field(max_length=63, pattern=f"^{names.TENANT_NAME}$")] | None = Field(
        default=None, description="The cluster's, if not given."
    )
    ca_secret_ref: Reference | None = Field(
        default=None, description="The clients' CA with its key, unless that is the built-in one."
    )


class Schedule(Model):
    schedule: str = Field(max_length=200, description="A cron expression, in UTC.")
    keep: Int32 = Field(default=7, ge=1, le=1000)
    destination: Location


def _fixed(path: str) -> tuple[str, str]:
    # Not by comparing optionals, whose cost the API server takes to be unbounded.
    given = "".join(f".?{field}" for field in path.split(".")) + ".hasValue()"
    rule = f"self{given} == oldSelf{given} && (!self{given} || self.{path} == oldSelf.{path})"
    return rule, f"{path} cannot be changed"


def _tls_mode(spec: str) -> str:
    return f"[{spec}.?tls.?client.hasValue(), {spec}.?tls.?peer.hasValue(), {is_mutual(spec)}]"


_IN_MEMORY = "self.storage.medium == 'Memory'"


class EtcdClusterSpec(Settings):
    model_config = ConfigDict(
        json_schema_extra=rules(
            (
                "quantity(string(self.storage.size))"
                ".compareTo(quantity(string(oldSelf.storage.size))) >= 0",
                "storage.size cannot shrink; restore a snapshot into a smaller cluster",
            ),
            (
                "quantity(string(self.storage.size)).isGreaterThan(quantity('0'))",
                "storage.size must be above 0",
            ),
            (
                "!self.?defragmentation.?all.orValue(false)",
                "defragmentation.all would never end; create an EtcdDefrag",
            ),
            _fixed("storage.medium"),
            _fixed("storage.storageClassName"),
            (
                "self.?auth.?enabled.orValue(false) == oldSelf.?auth.?enabled.orValue(false)",
                "auth.enabled cannot be changed",
            ),
            _fixed("bootstrap.restore"),
            (
                f"{_tls_mode('self')} == {_tls_mode('oldSelf')}",
                "TLS and mutual TLS cannot be turned on or off; only their sources can change",
            ),
            (
                f"!({_IN_MEMORY}) || (self.replicas > 0 && !has(self.recovery) && "
                "!self.?bootstrap.?restore.hasValue())",
                "a cluster in Memory cannot be paused, restored or recovered",
            ),
            (
                f"!self.?auth.?enabled.orValue(false) || {is_mutual('self')} || "
                "(self.?tls.?client.hasValue() && has(self.auth.rootCredentialsSecretRef))",
                "auth needs mutual TLS, or else tls.client and auth.rootCredentialsSecretRef",
            ),
            (
                f"!has(self.dataStore) || ({is_mutual('self')} && has(self.tls.peer))",
                "dataStore needs mutual tls.client, and tls.peer; builtIn: {} serves for both",
            ),
            (
                "!has(self.dataStore) || has(self.dataStore.caSecretRef) || "
                "self.?tls.?client.?builtIn.hasValue()",
                "dataStore needs caSecretRef, to sign tenants' certificates",
            ),
        )
    )

    replicas: Int32 = Field(default=3, ge=0, le=9)
    storage: Storage = crd_default(Storage, {"medium": "", "size": "1Gi"})
    progress_deadline_seconds: Int32 = Field(default=600, ge=1)
    replace_after_seconds: Int32 = Field(
        default=300, ge=1, description="How long a member may be unwell before it is replaced."
    )
    tls: Tls = Field(default_factory=Tls)
    auth: Auth = Field(default_factory=Auth)
    bootstrap: Bootstrap = Field(default_factory=Bootstrap)
    recovery: Recovery | None = None
    data_store: AsDataStore | None = Field(
        default=None, description="Makes it a DataStore, and turns authentication on for good."
    )
    snapshots: Schedule | None = None
    defragmentation: Rule | None = Field(
        default=None, description="Defragments whenever a member meets this rule."
    )


class Observed(Settings):
    replicas: Int32


MemberState = Literal["Seed", "Restoring", "Restored", "Joining", "Member", "Leaving", "Retired"]


class RosterEntry(Model):
    name: str
    state: MemberState
    role: Literal["Leader", "Follower", "Learner"] | None = None
    revision: Int64 | None = Field(default=None, description="Only while quorum is lost.")
    data_lost: bool | None = None


class RecoveryStatus(Model):
    id: str
    phase: Literal["Running", "Complete", "Failed"]
    message: str


class EtcdClusterStatus(Model):
    conditions: Conditions | None = None
    observed_generation: int | None = None
    observed: Observed | None = Field(default=None, description="The last spec that was accepted.")
    progress_deadline: Time | None = None
    cluster_id: str | None = Field(default=None, alias="clusterID")
    cluster_token: str | None = None
    revision_bound: Int64 | None = Field(default=None, description="A restore goes beyond it.")
    auth_enabled: bool | None = None
    ready_members: Int32 | None = None
    broken_members: Int32 | None = None
    selector: str | None = None
    members: list[RosterEntry] | None = None
    version: Annotated[str, Field(max_length=32)] | None = Field(
        default=None, description="The oldest that a member runs."
    )
    endpoint: str | None = None
    client_secret_name: str | None = Field(
        default=None, description="Has ca.crt and, with mutual TLS, the operator's certificate."
    )
    data_store_name: str | None = None
    recovery: RecoveryStatus | None = None


def _minor(version: str) -> str:
    return f"int({version}.split('.')[1])"


class EtcdCluster(Model):
    """An etcd cluster that heals itself."""

    model_config = ConfigDict(
        json_schema_extra=rules(
            (
                f"self.metadata.name.matches('^{names.ETCD_CLUSTER_NAME}$')",
                "the name takes up to 56 lower-case letters, digits and inner dashes, "
                "and starts with a letter",
            ),
            (
                "!oldSelf.?status.?version.hasValue() || "
                "self.spec.version == oldSelf.spec.version || "
                f"{_minor('self.spec.version')} - {_minor('oldSelf.status.version')} in [0, 1]",
                "spec.version can only go to a patch of the minor version that runs, or of the "
                "next; see status.version",
            ),
        )
    )

    spec: EtcdClusterSpec
    status: EtcdClusterStatus | None = None
