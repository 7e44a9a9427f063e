"""EtcdSnapshot."""

from typing import Annotated, Literal

from msgspec import field

from hangar._api.common import Reference
from hangar._api.job import RUNS_ONCE, Job
from hangar._api.schema import PHASE_COLUMN, Int64
from hangar._features.etcd.resource.location import Location
from hangar._features.etcd.resource.settings import etcd_kind
from hangar._kube.model import Model, Status

JOB_COLUMNS = {"Cluster": ("string", ".spec.clusterRef.name"), **PHASE_COLUMN}


class EtcdSnapshotSpec(Model):
    cluster_ref: Reference
    destination: Location


class Artifact(Model):
    uri: str
    size_bytes: Int64 | None = None
    checksum: str = ""
    revision: Int64 = 0


class EtcdSnapshotStatus(Status):
    phase: Literal["Pending", "Started", "Complete", "Failed"] | None = None
    artifact: Artifact | None = None


class EtcdSnapshot(Job):
    """Takes one snapshot of an EtcdCluster. Deleting the EtcdSnapshot leaves the file."""

    KIND = etcd_kind("EtcdSnapshot")
    COLUMNS = JOB_COLUMNS
    RULES = (("size(self.metadata.name) <= 200", "the name has at most 200 characters"),)

    spec: Annotated[EtcdSnapshotSpec, RUNS_ONCE]
    status: EtcdSnapshotStatus = field(default_factory=EtcdSnapshotStatus)

    @property
    def cluster_key(self) -> str:
        return self.beside(self.spec.cluster_ref.name)
