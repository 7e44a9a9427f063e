"""An etcd for one tenant, in a home whose own is too old to keep tenants apart."""

from hangar._api import names
from hangar._api.datastore import DataStore
from hangar._api.tenant import Tenant
from hangar._controller.hub import HubClient
from hangar._features.datastore import plan
from hangar._features.etcd.resource.cluster import AsDataStore, EtcdCluster, EtcdClusterSpec
from hangar._features.etcd.resource.defrag import DefragRule
from hangar._features.etcd.resource.settings import EtcdStorage
from hangar._features.etcd.resource.tls import BuiltIn, BuiltInForClients, ClientTls, PeerTls, Tls
from hangar._features.tenant.state import TenantState
from hangar._kube.model import ObjectMeta
from hangar._support.errors import Stalled, Waiting

DEDICATED_LABEL = f"{names.HANGAR}/dedicated"
"""On an EtcdCluster that the manager has made for one tenant, and deletes once it is unused."""


def name_for(tenant: Tenant) -> str:
    return f"etcd-{tenant.uid[:8]}"


def is_needed(hub: HubClient, default: DataStore | None) -> bool:
    is_embedded = hub.options.embedded_etcd_version and default and default.is_embedded
    return bool(is_embedded and plan.why_unshareable(default))


async def provide(state: TenantState) -> None:
    """Raises until a new tenant that was placed on one has it."""
    hub, storage, name = state.hub, state.tenant.status.storage, name_for(state.tenant)
    version, datastore = hub.options.embedded_etcd_version, hub.get(DataStore, name)
    is_new = storage.data_store_name == name and not storage.setup.schema
    if not (version and is_new) or (datastore and datastore.is_ready):
        return
    if not (cluster := hub.get(EtcdCluster, key := f"{names.SYSTEM_NAMESPACE}/{name}")):
        spec = EtcdClusterSpec(
            version,
            EtcdStorage("20Gi"),
            replicas=1,
            tls=Tls(ClientTls(built_in=BuiltInForClients()), PeerTls(built_in=BuiltIn())),
            data_store=AsDataStore(),
            defragmentation=DefragRule(),
        )
        metadata = ObjectMeta.of(key, labels={DEDICATED_LABEL: "true"})
        cluster = await hub.apply(EtcdCluster(metadata, spec))
    if stall := cluster.stall:
        raise Stalled(stall.reason, f"EtcdCluster {key}: {stall.message}", retry_after=1)
    raise Waiting("Starting", "Waiting for an etcd of its own.", retry_after=0.1)


async def remove(hub: HubClient, datastore: str) -> None:
    """For a DataStore that holds nothing."""
    cluster = hub.get(EtcdCluster, f"{names.SYSTEM_NAMESPACE}/{datastore}")
    if cluster and DEDICATED_LABEL in cluster.labels:
        await hub.delete(cluster)
