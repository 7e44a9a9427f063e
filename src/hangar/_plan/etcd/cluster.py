"""An EtcdCluster as the planners see it, and the names of what it owns."""

from dataclasses import dataclass
from typing import NamedTuple

from hangar._api import names
from hangar._api.etcd.cluster import EtcdClusterSpec, Observed
from hangar._api.etcd.settings import AdditionalMetadata, Options
from hangar._kube.objects import Object, key_of, owner_reference, pruned

SERVER, OPERATOR, PEER = "server", "operator-client", "peer"
CLIENT_CA, PEER_CA = "ca", "peer-ca"
DEFAULT_QUOTA = 2 * 2**30
PORTS = {"client": 2379, "peer": 2380, "metrics": 2381}


class Site(NamedTuple):
    """What the manager's flags decide for etcd clusters."""

    etcd_repository: str = "quay.io/coreos/etcd"
    hangar_image: str = ""
    domain: str = "cluster.local"
    cluster_issuers: tuple[str, ...] | None = None
    """Those that any namespace may use. None stands for all."""
    datastore_namespaces: tuple[str, ...] | None = None
    """Where spec.dataStore counts. Likewise."""


def claim_key(member_key: str) -> str:
    return member_key.replace("/", "/data-")


def cluster_of_member(key: str) -> str:
    return key.rpartition("-")[0]


@dataclass(frozen=True)
class Cluster:
    resource: Object
    spec: EtcdClusterSpec
    target: Observed
    """What members are to be: the spec, unless that has been refused."""
    site: Site

    @property
    def key(self) -> str:
        return key_of(self.resource)

    @property
    def name(self) -> str:
        return str(self.resource["metadata"]["name"])

    @property
    def namespace(self) -> str:
        return str(self.resource["metadata"]["namespace"])

    @property
    def mutual(self) -> bool:
        return bool(self.spec.tls.client and self.spec.tls.client.mutual)

    @property
    def wants_auth(self) -> bool:
        return bool(self.spec.auth.enabled or self.spec.data_store)

    @property
    def options(self) -> Options:
        return self.target.options or Options()

    @property
    def quota(self) -> int:
        return self.options.quota_backend_bytes or DEFAULT_QUOTA

    @property
    def selector(self) -> dict[str, str]:
        return {names.ETCD_CLUSTER_LABEL: self.name, "app.kubernetes.io/name": "etcd"}

    def beside(self, name: str) -> str:
        """The key of an object in its namespace."""
        return f"{self.namespace}/{name}"

    def secret_name(self, part: str) -> str:
        return f"{self.name}-etcd-{part}"

    def member_workload(self, member: str) -> str:
        return names.workload("member", self.beside(member))

    def claim_key(self, member: str) -> str:
        return claim_key(self.beside(member))

    def metadata(self, component: str | None = None) -> Object:
        """For what it owns."""
        extra = self.target.additional_metadata or AdditionalMetadata()
        labels, annotations = (
            {k: v for k, v in (given or {}).items() if not k.startswith(_RESERVED)}
            for given in (extra.labels, extra.annotations)
        )
        labels |= self.selector | dict([names.ETCD_MANAGED])
        labels |= pruned(
            {"app.kubernetes.io/instance": self.name, "app.kubernetes.io/component": component}
        )
        owners = [owner_reference(self.resource)]
        return pruned({"labels": labels, "annotations": annotations, "ownerReferences": owners})


_RESERVED = (f"{names.ETCD_OPERATOR}/", f"{names.HANGAR}/", f"{names.KAMAJI}/")
