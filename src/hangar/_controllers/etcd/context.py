"""What the etcd controllers share."""

from collections import defaultdict
from collections.abc import Sequence

from hangar._api import names
from hangar._api.etcd.cluster import EtcdClusterSpec, Observed
from hangar._api.etcd.location import Location
from hangar._controllers import user_secrets
from hangar._controllers.context import Context
from hangar._controllers.etcd.observer import Observer
from hangar._kube.informer import Informer
from hangar._kube.merge import with_removals
from hangar._kube.objects import SECRET, Kind, Object, beside, dig, includes, key_of
from hangar._plan.etcd.cluster import Cluster, Site
from hangar._plan.etcd.tasks import S3_KEYS, Mounted
from hangar._runtimes.base import StatefulRuntime


class EtcdContext:
    def __init__(self, shared: Context, runtime: StatefulRuntime, site: Site) -> None:
        self.shared = shared
        self.hub = hub = shared.hub
        self.runtime = runtime
        self.site = site
        self.clusters = shared.etcd_clusters
        self.members = Informer(hub, names.ETCD_MEMBER)
        self.snapshots = Informer(hub, names.ETCD_SNAPSHOT)
        self.defrags = Informer(hub, names.ETCD_DEFRAG)
        self.secrets = Informer(hub, SECRET, "=".join(names.ETCD_MANAGED))
        self.informers = [self.clusters, self.members, self.snapshots, self.defrags, self.secrets]
        self.observers: defaultdict[str, Observer] = defaultdict(Observer)

    async def close(self) -> None:
        for observer in self.observers.values():
            await observer.close()

    def cluster(self, resource: Object) -> Cluster:
        """With the target that was last accepted."""
        spec = EtcdClusterSpec.model_validate(resource["spec"])
        target = Observed.model_validate(dig(resource, "status.observed") or resource["spec"])
        return Cluster(resource, spec, target, self.site)

    def of_cluster(self, informer: Informer, key: str) -> list[Object]:
        """The members, snapshots or defrags of a cluster, oldest first."""
        found = [item for item in informer.objects.values() if cluster_key_of(item) == key]
        return sorted(found, key=lambda r: (r["metadata"]["creationTimestamp"], key_of(r)))

    async def read_secret(self, cluster: Cluster, name: str, keys: Sequence[str]) -> Mounted:
        return Mounted(name, await user_secrets.required(self.hub, cluster.beside(name), keys))

    async def keys_for(self, cluster: Cluster, location: Location | None) -> Mounted | None:
        if not (location and location.s3):
            return None
        name = location.s3.credentials_secret_ref.name
        return (await self.read_secret(cluster, name, S3_KEYS)).only(*S3_KEYS)

    async def password(self, cluster: Cluster) -> Mounted | None:
        auth = cluster.spec.auth
        if not (auth.enabled and auth.root_credentials_secret_ref):
            return None
        name = auth.root_credentials_secret_ref.name
        return (await self.read_secret(cluster, name, ["password"])).only("password")

    async def keep(self, kind: Kind, current: Object, wanted: Object, *, exact: bool) -> Object:
        """With `exact`, its spec or data loses what others have added."""
        if not current:
            return await self.hub.create(kind, wanted)
        bodies = {field: wanted[field] for field in ("spec", "data") if field in wanted}
        alike = not exact or all(current.get(field) == body for field, body in bodies.items())
        if alike and includes(current, wanted):
            return current
        if exact:
            bodies = {field: with_removals(current.get(field), b) for field, b in bodies.items()}
        version = {"resourceVersion": current["metadata"]["resourceVersion"]}
        changes = bodies | {"metadata": wanted["metadata"] | version}
        return await self.hub.patch(kind, key_of(current), changes)


def cluster_key_of(resource: Object) -> str:
    name = dig(resource, "spec.clusterName") or dig(resource, "spec.clusterRef.name")
    return beside(resource, name)
