"""What the reconcilers of the etcd kinds share."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from prometheus_client.core import GaugeMetricFamily

from hangar._api.common import S3_KEYS
from hangar._controller.hub import HubClient
from hangar._controller.metrics import gauge
from hangar._features.etcd.monitor import Monitor
from hangar._features.etcd.plan.cluster import Cluster, EtcdOptions
from hangar._features.etcd.plan.tasks import S3_TOKEN, Mounted
from hangar._features.etcd.resource.cluster import AVAILABLE, BACKED_UP, DEGRADED, EtcdCluster
from hangar._features.etcd.resource.defrag import EtcdDefrag
from hangar._features.etcd.resource.location import Location
from hangar._features.etcd.resource.member import EtcdMember
from hangar._runtime.base import StatefulRuntime
from hangar._support.errors import Stalled


class Clusters:
    def __init__(self, hub: HubClient, runtime: StatefulRuntime, options: EtcdOptions) -> None:
        self.hub = hub
        self.runtime = runtime
        self.options = options
        self.monitors: defaultdict[str, Monitor] = defaultdict(Monitor)

    async def close(self) -> None:
        for monitor in self.monitors.values():
            await monitor.close()

    def get(self, key: str) -> Cluster:
        if resource := self.hub.get(EtcdCluster, key):
            return Cluster(resource, self.options)
        raise Stalled(
            "ClusterMissing", f"There is no EtcdCluster {key}. Create it.", retry_after=2
        )

    def members_of(self, key: str) -> list[EtcdMember]:
        return [member for member in self.hub.list(EtcdMember) if member.cluster_key == key]

    def unfinished_defrags(self, key: str) -> list[EtcdDefrag]:
        """The oldest first."""
        found = [
            one
            for one in self.hub.list(EtcdDefrag)
            if one.cluster_key == key and not one.is_finished
        ]
        return sorted(found, key=lambda one: (one.created_at, one.name))

    async def read_secret(self, cluster: Cluster, name: str, keys: Sequence[str]) -> Mounted:
        return Mounted(name, await self.hub.secret_data(cluster.beside(name), keys))

    async def keys_for(self, cluster: Cluster, location: Location | None) -> Mounted | None:
        if not (location and location.s3):
            return None
        held = await self.read_secret(cluster, location.s3.credentials_secret_ref.name, S3_KEYS)
        return held.only(*S3_KEYS, *held.data.keys() & {S3_TOKEN})

    async def password(self, cluster: Cluster) -> Mounted | None:
        auth = cluster.spec.auth
        if not (auth.enabled and auth.root_credentials_secret_ref):
            return None
        name = auth.root_credentials_secret_ref.name
        return (await self.read_secret(cluster, name, ["password"])).only("password")


def collect(hub: HubClient) -> Iterator[GaugeMetricFamily]:
    for condition, name in {
        AVAILABLE: "available",
        DEGRADED: "degraded",
        BACKED_UP: "backed_up",
    }.items():
        yield gauge(
            f"hangar_etcd_{name}",
            f"1 if the EtcdCluster is {condition}.",
            ["cluster"],
            [
                ([cluster.key], found.holds)
                for cluster in hub.list(EtcdCluster)
                if (found := cluster.last_condition(condition)) and found.reason != "Paused"
            ],
        )
