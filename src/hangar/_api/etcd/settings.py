"""What an EtcdCluster hands down to its members."""

from typing import Annotated, Literal

from pydantic import ConfigDict, Field, WithJsonSchema

from hangar._api.etcd.location import Reference
from hangar._api.schema import Embedded, Model, checked, rules

Quantity = Annotated[
    int | str,
    WithJsonSchema(
        {
            "x-kubernetes-int-or-string": True,
            "maxLength": 24,
            "pattern": r"^[0-9]+(\.[0-9]+)?([KMGTP]i|[kMGTP])?$",
        }
    ),
]
Version = Annotated[
    str,
    Field(max_length=14),
    checked(
        (
            r"self.matches('^3[.]([4-9]|[1-9][0-9])[.](0|[1-9][0-9]{0,3})$')",
            "write a full version of 3.4 or newer without a v, such as 3.6.17",
        )
    ),
]
Int64 = Annotated[int, Field(json_schema_extra={"format": "int64"})]


class Storage(Model):
    size: Quantity = "1Gi"
    medium: Literal["", "Memory"] = ""
    storage_class_name: Annotated[str, Field(max_length=253)] | None = None


class Options(Model):
    model_config = ConfigDict(
        json_schema_extra=rules(
            (
                "self.?autoCompactionMode.orValue('') != 'revision' || "
                "!has(self.autoCompactionRetention) || "
                "self.autoCompactionRetention.matches('^[0-9]+$')",
                "in the mode revision, autoCompactionRetention is a number of revisions",
            )
        )
    )

    quota_backend_bytes: Annotated[Int64, Field(ge=0)] | None = Field(
        default=None, description="2 GiB if not given."
    )
    auto_compaction_mode: Literal["periodic", "revision"] | None = Field(
        default=None, description="periodic if not given."
    )
    auto_compaction_retention: (
        Annotated[
            str, Field(max_length=32, pattern=r"^([0-9]{1,9}|([0-9]{1,6}(\.[0-9]+)?(ms|s|m|h))+)$")
        ]
        | None
    ) = Field(default=None, description='By default 5m, or 10000 revisions. "0" turns it off.')
    snapshot_count: Annotated[Int64, Field(ge=1)] | None = Field(
        default=None, description="Entries between two of Raft's own snapshots."
    )


class AdditionalMetadata(Model):
    labels: dict[str, str] | None = None
    annotations: dict[str, str] | None = None


class Settings(Model):
    version: Version
    storage: Storage
    options: Options | None = None
    resources: Embedded | None = None
    affinity: Embedded | None = None
    tolerations: list[Embedded] | None = None
    topology_spread_constraints: list[Embedded] | None = None
    additional_metadata: AdditionalMetadata | None = None
    image_pull_secrets: list[Reference] | None = None
