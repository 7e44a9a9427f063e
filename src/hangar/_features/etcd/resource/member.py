"""EtcdMember."""

from typing import Annotated

from msgspec import field

from hangar._api import names
from hangar._api.common import Reference
from hangar._api.schema import Int32, Schema
from hangar._features.etcd.resource.cluster import BootstrapRestore, EtcdCluster
from hangar._features.etcd.resource.settings import MemberSettings, etcd_kind
from hangar._kube.model import CustomResource, Model, Status

MEMBER_FINALIZER = f"{names.ETCD_OPERATOR}/member-cleanup"


class MemberTls(Model):
    client_server_secret_ref: Reference | None = None
    peer_secret_ref: Reference | None = None
    client_mtls: bool = field(default=False, name="clientMTLS")
    peer_auto_tls: bool = field(default=False, name="peerAutoTLS")


class EtcdMemberSpec(MemberSettings, kw_only=True):
    cluster_name: str
    cluster_token: str
    initial_cluster: Annotated[str, Schema(description="It is empty until the member may start.")]
    bootstrap: bool = False
    dormant: bool = False
    replicas: Annotated[Int32, Schema(minimum=1, maximum=1)] = 1
    tls: MemberTls = field(default_factory=MemberTls)
    restore: BootstrapRestore | None = None


class EtcdMemberStatus(Status):
    member_id: str = field(default="", name="memberID")
    is_voter: bool | None = None
    pod_name: str = ""
    pod_uid: str = field(default="", name="podUID")
    pvc_name: str = ""
    replicas: Int32 | None = None
    selector: str = ""
    version: str = ""
    client_url: str = field(default="", name="clientURL")
    proven_revision: Annotated[
        str, Schema(description="The last settings that are not to blame if it is unhealthy.")
    ] = ""


class EtcdMember(CustomResource):
    """One member of an EtcdCluster, which writes it. Deleting it has it replaced."""

    KIND = etcd_kind("EtcdMember")
    COLUMNS = {
        "Cluster": ("string", ".spec.clusterName"),
        "Version": ("string", ".spec.version"),
        "Running": ("string", ".status.version"),
        "Ready": ("string", '.status.conditions[?(@.type=="Ready")].status'),
    }
    SCALE = {**EtcdCluster.SCALE, "statusReplicasPath": ".status.replicas"}

    spec: EtcdMemberSpec
    status: EtcdMemberStatus = field(default_factory=EtcdMemberStatus)

    @property
    def cluster_key(self) -> str:
        return self.beside(self.spec.cluster_name)
