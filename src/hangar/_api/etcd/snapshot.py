"""EtcdSnapshot."""

from typing import Annotated, Literal

from pydantic import ConfigDict

from hangar._api.etcd.location import Location, Reference
from hangar._api.etcd.settings import Int64
from hangar._api.schema import Conditions, Model, checked, rules


class EtcdSnapshotSpec(Model):
    cluster_ref: Reference
    destination: Location


class Artifact(Model):
    uri: str
    size_bytes: Int64 | None = None
    checksum: str | None = None
    revision: Int64 | None = None


class EtcdSnapshotStatus(Model):
    conditions: Conditions | None = None
    phase: Literal["Pending", "Started", "Complete", "Failed"] | None = None
    artifact: Artifact | None = None


class EtcdSnapshot(Model):
    """Takes one snapshot of an EtcdCluster. Deleting it leaves the file."""

    model_config = ConfigDict(
        json_schema_extra=rules(
            ("size(self.metadata.name) <= 200", "the name has at most 200 characters")
        )
    )

    spec: Annotated[EtcdSnapshotSpec, checked(("self == oldSelf", "it runs once; create another"))]
    status: EtcdSnapshotStatus | None = None
