"""EtcdMember."""

from pydantic import Field

from hangar._api.etcd.cluster import Restore
from hangar._api.etcd.location import Reference
from hangar._api.etcd.settings import Settings
from hangar._api.schema import Conditions, Int32, Model


class MemberTls(Model):
    client_server_secret_ref: Reference | None = None
    peer_secret_ref: Reference | None = None
    client_mtls: bool | None = Field(default=None, alias="clientMTLS")
    peer_auto_tls: bool | None = Field(default=None, alias="peerAutoTLS")


class EtcdMemberSpec(Settings):
    cluster_name: str
    cluster_token: str
    initial_cluster: str = Field(description="Empty until the member may start.")
    bootstrap: bool | None = None
    dormant: bool | None = None
    replicas: Int32 = Field(default=1, ge=1, le=1)
    tls: MemberTls | None = None
    restore: Restore | None = None


class EtcdMemberStatus(Model):
    conditions: Conditions | None = None
    member_id: str | None = Field(default=None, alias="memberID")
    is_voter: bool | None = None
    pod_name: str | None = None
    pod_uid: str | None = Field(default=None, alias="podUID")
    pvc_name: str | None = None
    replicas: Int32 | None = None
    selector: str | None = None
    version: str | None = None
    client_url: str | None = Field(default=None, alias="clientURL")
    proven_revision: str | None = Field(
        default=None, description="The last settings that are not to blame if it is unwell."
    )


class EtcdMember(Model):
    """One member of an EtcdCluster, which writes it. Deleting it has it replaced."""

    spec: EtcdMemberSpec
    status: EtcdMemberStatus | None = None
