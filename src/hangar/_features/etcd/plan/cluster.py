"""An EtcdCluster as the planners see it, and the names of what it owns."""

from dataclasses import dataclass
from typing import NamedTuple

from hangar._api import names
from hangar._features.etcd.resource.cluster import AcceptedSpec, EtcdCluster, EtcdClusterSpec
from hangar._kube.model import ObjectMeta
from hangar._kube.objects import Object, pruned

SERVER, OPERATOR, PEER = "server", "operator-client", "peer"
CLIENT_CA, PEER_CA = "ca", "peer-ca"
DEFAULT_QUOTA = 2 * 2**30
PORTS = {"client": 2379, "peer": 2380, "metrics": 2381}
_RESERVED = (f"{names.ETCD_OPERATOR}/", f"{names.HANGAR}/", f"{names.KAMAJI}/")


class EtcdOptions(NamedTuple):
    """What the manager's flags decide for etcd clusters."""

    etcd_repository: str = "quay.io/coreos/etcd"
    hangar_image: str = ""
    domain: str = "cluster.local"
    cluster_issuers: tuple[str, ...] | None = None
    """Those that any namespace may use. None stands for all."""
    datastore_namespaces: tuple[str, ...] | None = None
    """The namespaces in which spec.dataStore counts. None stands for all."""


def claim_key(member_key: str) -> str:
    return member_key.replace("/", "/data-")


def cluster_of_member(key: str) -> str:
    return key.rpartition("-")[0]


@dataclass(frozen=True)
class Cluster:
    resource: EtcdCluster
    options: EtcdOptions

    @property
    def spec(self) -> EtcdClusterSpec:
        return self.resource.spec

    @property
    def target(self) -> AcceptedSpec:
        """What members are to be: the spec, unless that has been refused."""
        return self.resource.status.observed or AcceptedSpec.parse(self.spec.to_dict())

    @property
    def key(self) -> str:
        return self.resource.key

    @property
    def name(self) -> str:
        return self.resource.name

    @property
    def namespace(self) -> str:
        return self.resource.namespace

    @property
    def mutual(self) -> bool:
        return bool(self.spec.tls.client and self.spec.tls.client.mutual)

    @property
    def wants_auth(self) -> bool:
        return bool(self.spec.auth.enabled or self.spec.data_store)

    @property
    def set_quota(self) -> int:
        """0 for a cluster that runs with etcd's default."""
        return self.target.options.quota_backend_bytes or self.resource.status.quota_backend_bytes

    @property
    def quota(self) -> int:
        return self.set_quota or DEFAULT_QUOTA

    @property
    def selector(self) -> dict[str, str]:
        return {names.ETCD_CLUSTER_LABEL: self.name, "app.kubernetes.io/name": "etcd"}

    def beside(self, name: str) -> str:
        return self.resource.beside(name)

    def secret_name(self, part: str) -> str:
        return f"{self.name}-etcd-{part}"

    def member_workload(self, member: str) -> str:
        return names.workload("member", self.beside(member))

    def claim_key(self, member: str) -> str:
        return claim_key(self.beside(member))

    def owned(self, key: str = "", component: str | None = None) -> ObjectMeta:
        extra = self.target.additional_metadata
        labels, annotations = (
            {name: value for name, value in given.items() if not name.startswith(_RESERVED)}
            for given in (extra.labels, extra.annotations)
        )
        labels |= self.selector | dict([names.ETCD_SELECTOR.split("=")])
        labels |= pruned(
            {"app.kubernetes.io/instance": self.name, "app.kubernetes.io/component": component}
        )
        owners = [self.resource.as_owner()]
        return ObjectMeta.of(key, labels=labels, annotations=annotations, owner_references=owners)

    def metadata(self, component: str | None = None) -> Object:
        """The same, for a manifest."""
        return self.owned("", component).to_dict()
