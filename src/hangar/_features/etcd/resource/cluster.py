"""EtcdCluster."""

import re
from typing import Annotated, Literal

from msgspec import field

from hangar._api import names
from hangar._api.common import Reference
from hangar._api.datastore import DataStore
from hangar._api.job import Keep
from hangar._api.schema import REASON_COLUMN, Cron, Int32, Int64, Schema, TenantName
from hangar._features.etcd.resource.defrag import DefragRule
from hangar._features.etcd.resource.location import Location, SnapshotSource
from hangar._features.etcd.resource.settings import EtcdStorage, MemberSettings, etcd_kind
from hangar._features.etcd.resource.tls import Tls, is_mutual
from hangar._kube.model import CustomResource, Model, Status, Time
from hangar._kube.models import Secret

CLUSTER_NAME = "[a-z]([-a-z0-9]{0,54}[a-z0-9])?"
DEFAULT_ETCD = "datastore"
"""The name of the EtcdCluster that the chart asks for."""
HIDDEN_LEAKS = ("PlainPeers", "SharedPeerCA", "SharedIssuer")
"""The reasons for Isolated=False that a DataStore cannot find by asking etcd."""
AVAILABLE, DEGRADED, BACKED_UP = "Available", "Degraded", "BackedUp"


class Auth(Model):
    enabled: bool = False
    root_credentials_secret_ref: Annotated[
        Reference | None,
        Schema(description="A Secret with root's `password`. With mutual TLS, it is optional."),
    ] = None


class _Restoring(Model, kw_only=True):
    checksum: Annotated[str, Schema(maxLength=71, pattern="^sha256:[0-9a-f]{64}$")] = ""
    bump_revision: Annotated[Int64, Schema(minimum=1, maximum=2**60)] = 0


class BootstrapRestore(_Restoring):
    source: SnapshotSource


class Bootstrap(Model):
    restore: BootstrapRestore | None = None


class Recovery(_Restoring):
    """Replaces all members by a new cluster, with the data of one of them or of a snapshot."""

    RULES = (("has(self.source) != has(self.fromMember)", "give one of source and fromMember"),)

    id: Annotated[
        str, Schema(minLength=1, maxLength=63, description="Any text. Each ID is tried once.")
    ]
    cluster_id: Annotated[
        str, Schema(maxLength=16, description="The status.clusterID that it replaces.")
    ] = field(name="clusterID")
    from_member: Annotated[str, Schema(maxLength=63)] = ""
    source: SnapshotSource | None = None


class AsDataStore(Model):
    name: Annotated[TenantName, Schema(description="By default, the cluster's name.")] = ""
    ca_secret_ref: Annotated[
        Reference | None,
        Schema(description="The clients' CA with its key, unless that is the built-in one."),
    ] = None


class SnapshotSchedule(Model):
    schedule: Cron
    destination: Location
    keep: Keep = 7


def _fixed(path: str) -> tuple[str, str]:
    # Not by comparing optionals, whose cost the API server takes to be unbounded.
    given = "".join(f".?{name}" for name in path.split(".")) + ".hasValue()"
    rule = f"self{given} == oldSelf{given} && (!self{given} || self.{path} == oldSelf.{path})"
    return rule, f"{path} cannot be changed"


def _tls_mode(spec: str) -> str:
    return f"[{spec}.?tls.?client.hasValue(), {spec}.?tls.?peer.hasValue(), {is_mutual(spec)}]"


_IN_MEMORY = "self.storage.medium == 'Memory'"


class EtcdClusterSpec(MemberSettings):
    RULES = (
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

    replicas: Annotated[Int32, Schema(minimum=0, maximum=9)] = 3
    storage: Annotated[EtcdStorage, Schema(default={"medium": "", "size": "1Gi"})] = field(
        default_factory=EtcdStorage
    )
    progress_deadline_seconds: Annotated[Int32, Schema(minimum=1)] = 600
    replace_after_seconds: Annotated[
        Int32,
        Schema(minimum=1, description="How long a member may be unhealthy before it is replaced."),
    ] = 300
    tls: Tls = field(default_factory=Tls)
    auth: Auth = field(default_factory=Auth)
    bootstrap: Bootstrap = field(default_factory=Bootstrap)
    recovery: Recovery | None = None
    data_store: Annotated[
        AsDataStore | None,
        Schema(description="Makes it a DataStore, and turns authentication on for good."),
    ] = None
    snapshots: SnapshotSchedule | None = None
    defragmentation: Annotated[
        DefragRule | None, Schema(description="Defragments whenever a member meets this rule.")
    ] = None


class AcceptedSpec(MemberSettings, kw_only=True):
    replicas: Int32


MemberState = Literal["Seed", "Restoring", "Restored", "Joining", "Member", "Leaving", "Retired"]


class MemberEntry(Model):
    name: str
    state: MemberState
    role: Literal["Leader", "Follower", "Learner"] | None = None
    revision: Annotated[Int64, Schema(description="It is shown only while quorum is lost.")] = 0
    data_lost: bool = False

    @property
    def is_routed(self) -> bool:
        return self.state == "Member" and self.role != "Learner"


class RecoveryStatus(Model):
    id: str
    phase: Literal["Running", "Complete", "Failed"]
    message: str


class EtcdClusterStatus(Status):
    observed_generation: int = 0
    observed: Annotated[
        AcceptedSpec | None, Schema(description="The last spec that was accepted.")
    ] = None
    progress_deadline: Time = ""
    cluster_id: str = field(default="", name="clusterID")
    cluster_token: str = ""
    revision_bound: Annotated[
        Int64, Schema(description="A restore raises the revision above this.")
    ] = 0
    quota_backend_bytes: Annotated[
        Int64, Schema(description="If it is absent, etcd's default of 2 GiB applies.")
    ] = 0
    auth_enabled: bool = False
    ready_members: Int32 | None = None
    broken_members: Int32 | None = None
    selector: str = ""
    members: list[MemberEntry] = []
    version: Annotated[
        str, Schema(maxLength=32, description="The oldest version that a member runs.")
    ] = ""
    endpoint: str = ""
    client_secret_name: Annotated[
        str,
        Schema(
            description="A Secret with ca.crt and, with mutual TLS, the operator's certificate."
        ),
    ] = ""
    data_store_name: str = ""
    recovery: RecoveryStatus | None = None


def _minor(version: str) -> str:
    return f"int({version}.split('.')[1])"


class EtcdCluster(CustomResource):
    """An etcd cluster that heals itself."""

    RULES = (
        (
            f"self.metadata.name.matches('^{CLUSTER_NAME}$')",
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

    KIND = etcd_kind("EtcdCluster")
    COLUMNS = {
        "Version": ("string", ".spec.version"),
        "Replicas": ("integer", ".spec.replicas"),
        "Ready": ("integer", ".status.readyMembers"),
        **REASON_COLUMN,
    }
    SCALE = {
        "specReplicasPath": ".spec.replicas",
        "statusReplicasPath": ".status.readyMembers",
        "labelSelectorPath": ".status.selector",
    }

    spec: EtcdClusterSpec
    status: EtcdClusterStatus = field(default_factory=EtcdClusterStatus)

    @property
    def is_recovering(self) -> bool:
        return self.status.recovery is not None and self.status.recovery.phase == "Running"

    @property
    def datastore_name(self) -> str:
        """Of the DataStore that the spec asks for, if any."""
        return (asked.name or self.name) if (asked := self.spec.data_store) else ""

    def is_behind(self, datastore: DataStore) -> bool:
        """Also for a DataStore that was written by hand, with any name of a Service or member."""
        name, namespace = self.name, self.namespace
        in_cluster = rf"([-a-z0-9]+\.{name}|{name}|{name}-client)\.{namespace}(\.svc.*)?:2379"
        return any(
            endpoint == self.status.endpoint or re.fullmatch(in_cluster, endpoint)
            for endpoint in datastore.endpoints
        )


class EtcdSecret(Secret):
    SELECTOR = names.ETCD_SELECTOR
