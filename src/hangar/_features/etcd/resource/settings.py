"""What an EtcdCluster hands down to its members."""

from typing import Annotated, Literal

from msgspec import field

from hangar._api import names
from hangar._api.common import Metadata, Reference
from hangar._api.schema import Embedded, Int64, Schema
from hangar._kube.model import Model
from hangar._kube.objects import Kind

_QUANTITY = Schema(maxLength=24, pattern=r"^[0-9]+(\.[0-9]+)?([KMGTP]i|[kMGTP])?$")
Quantity = Annotated[int | str, _QUANTITY]
OptionalQuantity = Annotated[int | str | None, _QUANTITY]
Version = Annotated[
    str,
    Schema(
        (
            r"self.matches('^3[.]([4-9]|[1-9][0-9])[.](0|[1-9][0-9]{0,3})$')",
            "write a full version of 3.4 or newer without a v, such as 3.6.17",
        ),
        maxLength=14,
    ),
]


def etcd_kind(name: str) -> Kind:
    return Kind(f"{names.ETCD_OPERATOR}/v1alpha2", name, f"{name.lower()}s")


class EtcdStorage(Model):
    size: Quantity = "1Gi"
    medium: Annotated[Literal["", "Memory"], Schema(default="")] = ""
    storage_class_name: Annotated[str | None, Schema(maxLength=253)] = None


class Tuning(Model):
    RULES = (
        (
            "self.?autoCompactionMode.orValue('') != 'revision' || "
            "!has(self.autoCompactionRetention) || "
            "self.autoCompactionRetention.matches('^[0-9]+$')",
            "in the mode revision, autoCompactionRetention is a number of revisions",
        ),
    )

    quota_backend_bytes: Annotated[
        Int64, Schema(minimum=0, description="By default, it is derived from storage.size.")
    ] = 0
    auto_compaction_mode: Annotated[
        Literal["periodic", "revision"] | None, Schema(description="By default, periodic.")
    ] = None
    auto_compaction_retention: Annotated[
        str,
        Schema(
            maxLength=32,
            pattern=r"^([0-9]{1,9}|([0-9]{1,6}(\.[0-9]+)?(ms|s|m|h))+)$",
            description='By default 5m, or 10000 revisions. "0" turns compaction off.',
        ),
    ] = ""
    snapshot_count: Annotated[
        Int64, Schema(minimum=1, description="The entries between two of Raft's own snapshots.")
    ] = 0


class MemberSettings(Model):
    version: Version
    storage: EtcdStorage
    options: Tuning = field(default_factory=Tuning)
    resources: Embedded = {}
    affinity: Embedded = {}
    tolerations: list[Embedded] = []
    topology_spread_constraints: list[Embedded] = []
    additional_metadata: Metadata = field(default_factory=Metadata)
    image_pull_secrets: list[Reference] = []
