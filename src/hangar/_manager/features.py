"""Wires the features together. Nothing else knows them all."""

from functools import partial

from hangar._api.datastore import DataStore
from hangar._api.tenant import Tenant, TenantConfigMap, TenantSecret
from hangar._controller.hub import HubClient
from hangar._controller.manager import Manager
from hangar._features.adoption.controller import Adoption
from hangar._features.audit import steps as audit
from hangar._features.backup import applied
from hangar._features.backup.archives import Archives
from hangar._features.backup.controller import BackupReconciler
from hangar._features.backup.resource import Backup, BackupSchedule, Restore
from hangar._features.backup.restore import RestoreReconciler
from hangar._features.backup.schedule import BackupScheduleReconciler
from hangar._features.backup.shipping import Shipper
from hangar._features.backup.volumes import Volumes
from hangar._features.ca_rotation import controller as ca_rotation
from hangar._features.catalog.controller import CatalogEntryReconciler
from hangar._features.catalog.credentials import ProviderSecret
from hangar._features.catalog.entries import Entries
from hangar._features.catalog.resource import CatalogEntry
from hangar._features.catalog.tenants import ProjectionReconciler
from hangar._features.datastore import controller as datastore_controller
from hangar._features.datastore import dedicated_etcd
from hangar._features.datastore.accounts import Accounts
from hangar._features.datastore.connections import DataStores
from hangar._features.datastore.controller import DataStoreFollower, DataStoreReconciler
from hangar._features.datastore.feeds import ChangeFeeds
from hangar._features.datastore.scheduler import Scheduler
from hangar._features.encryption import metrics as encryption_metrics
from hangar._features.encryption.controller import EncryptionReconciler
from hangar._features.encryption.health import HealthReconciler
from hangar._features.encryption.keyrings import Keyrings
from hangar._features.encryption.resource import Encryption
from hangar._features.encryption.status import StatusWriter
from hangar._features.encryption.tokens import TokenReconciler
from hangar._features.etcd import clusters as etcd_clusters
from hangar._features.etcd.clusters import Clusters
from hangar._features.etcd.controller import EtcdClusterReconciler
from hangar._features.etcd.defrag import EtcdDefragReconciler
from hangar._features.etcd.plan.cluster import EtcdOptions
from hangar._features.etcd.resource.cluster import EtcdCluster, EtcdSecret
from hangar._features.etcd.resource.defrag import EtcdDefrag
from hangar._features.etcd.resource.member import EtcdMember
from hangar._features.etcd.resource.snapshot import EtcdSnapshot
from hangar._features.etcd.snapshot import EtcdSnapshotReconciler
from hangar._features.garbage_collection.controller import GarbageCollectionReconciler
from hangar._features.history.checkpoint import CheckpointReconciler
from hangar._features.history.controller import JournalReconciler
from hangar._features.history.disks import Disks
from hangar._features.history.journals import Journals
from hangar._features.history.query import HistoryQueryReconciler
from hangar._features.history.reset import ResetReconciler
from hangar._features.history.resource import Checkpoint, HistoryQuery, Reset
from hangar._features.kubeconfig_generator.controller import KubeconfigGeneratorReconciler
from hangar._features.kubeconfig_generator.resource import KubeconfigGenerator
from hangar._features.load_balancer.controller import LoadBalancerReconciler
from hangar._features.migration.controller import Migrations
from hangar._features.migration.overrides import Overrides
from hangar._features.network_policy.controller import NetworkPolicyReconciler
from hangar._features.nodes import steps as nodes
from hangar._features.nodes.cache import TenantCaches
from hangar._features.nodes.controller import NodeSetReconciler
from hangar._features.nodes.resource import NodeSet
from hangar._features.pool import controller as pool
from hangar._features.pool.controller import PoolReconciler
from hangar._features.pool.expiry import PoolExpiryReconciler, TenantExpiryReconciler
from hangar._features.pool.resource import Pool
from hangar._features.retention import accounts as retained_accounts
from hangar._features.retention import records as retention
from hangar._features.retention.controller import RetainedTenantReconciler
from hangar._features.retention.eviction import EvictionReconciler
from hangar._features.retention.resource import RetainedTenant
from hangar._features.retention.secrets import SecretFinalizerReconciler
from hangar._features.routing.controller import Routing
from hangar._features.simulated_nodes import controller as simulated_nodes
from hangar._features.sizing.controller import SizingReconciler
from hangar._features.sleep.controller import Sleep
from hangar._features.sleep.freezing import FreezeReconciler
from hangar._features.spare.controller import SpareHost, SpareReconciler
from hangar._features.storage_limit.controller import StorageLimitReconciler
from hangar._features.tenant import metrics as tenant_metrics
from hangar._features.tenant import steps as tenant
from hangar._features.tenant.bootstrap import Bootstrap
from hangar._features.tenant.controller import TenantReconciler
from hangar._features.tenant.plan import kine
from hangar._features.tenant.rollouts import Rollouts
from hangar._features.tenant.state import Steps
from hangar._features.upgrade import controller as upgrade
from hangar._features.upgrade.resource import Upgrade
from hangar._kube.model import CustomResource
from hangar._kube.models import Namespace
from hangar._runtime.base import NodeHost, Runtime, StatefulRuntime

TENANT_KINDS: tuple[type[CustomResource], ...] = (
    *(Tenant, DataStore, KubeconfigGenerator, Backup, BackupSchedule, Restore, Encryption),
    *(Pool, CatalogEntry, RetainedTenant, Checkpoint, Reset, HistoryQuery, Upgrade),
)
ETCD_KINDS: tuple[type[CustomResource], ...] = (EtcdCluster, EtcdMember, EtcdSnapshot, EtcdDefrag)


class TenantFeatures:
    """A runtime must know its Workloads by the time that this is made."""

    def __init__(
        self,
        hub: HubClient,
        runtime: Runtime,
        archives: Archives,
        routing: Routing,
        spare_host: SpareHost | None = None,
    ) -> None:
        self.hub, self.runtime, self.archives, self.routing = hub, runtime, archives, routing
        self.datastores = datastores = DataStores(hub, partial(runtime.program, kine.TOOL))
        self.accounts = Accounts(datastores, partial(retained_accounts.make_way, datastores))
        self.scheduler = Scheduler(datastores)
        self.keyrings = Keyrings(hub, runtime)
        self.migrations = Migrations(datastores, self.accounts, self.scheduler, self.keyrings)
        self.adoption = Adoption(hub, runtime, datastores, self.accounts)
        self.catalog = ProjectionReconciler(hub, runtime, Entries(hub))
        self.rollouts = Rollouts(hub)
        self.bootstrap = Bootstrap()
        self.simulation = simulated_nodes.Simulation()
        self.feeds = ChangeFeeds(datastores, runtime)
        self.journals = Journals(self.feeds, self.keyrings)
        self.history = JournalReconciler(hub, self.journals)
        self.storage_limit = StorageLimitReconciler(hub, runtime, self.feeds)
        self.freezing = FreezeReconciler(hub, runtime, self.feeds)
        self.spare = SpareReconciler(hub, runtime, datastores, spare_host)
        self.sizing = SizingReconciler(hub, runtime)

    def steps(self) -> Steps:
        """All that happens to a tenant, in order."""
        accounts, keyrings, migrations = self.accounts, self.keyrings, self.migrations
        overrides, bootstrap = Overrides(self.datastores, accounts), self.bootstrap
        sleep = Sleep(has_gateway=self.routing.gateway is not None)
        return Steps(
            reconcile=[
                # Whose is it, where is its data, and must it stop?
                applied.release_if_restored,
                self.adoption.take_over,
                self.scheduler.place,
                dedicated_etcd.provide,
                migrations.advance,
                overrides.prepare,
                self.storage_limit.describe,
                self.history.describe,
                nodes.read_node_set,
                tenant.read_spec,
                self.spare.claim,
                accounts.ensure,
                # Its endpoint and its certificates.
                sleep.read_policy,
                tenant.expose,
                tenant.ensure_authorities,
                ca_rotation.prepare,
                nodes.await_subnet,
                tenant.issue_certificates,
                accounts.set_password,
                # What its replicas run.
                keyrings.add_encryption_config,
                audit.add_policy,
                simulated_nodes.add_kwok,
                self.routing.trust_gateway,
                pool.yield_while_starting,
                tenant.plan_workload,
                self.freezing.prepare,
                self.spare.keep_replica,
                self.sizing.add_requests,
                tenant.report_ignored,
                self.catalog.add_providers,
                upgrade.keep_awake,
                sleep.decide,
                self.routing.publish_route,
                self.rollouts.admit,
                tenant.run_workload,
                # What follows from the state of its replicas.
                sleep.report,
                keyrings.note_served,
                self.routing.note_trust,
                migrations.conclude,
                tenant.delete_unused_secrets,
                audit.delete_unused_policy,
                accounts.check_health,
                self.simulation.ensure_nodes,
                nodes.add_metrics_api,
                self.spare.await_certificate,
                bootstrap.ensure,
                sleep.look_for_work,
                ca_rotation.advance,
                accounts.check_names,
                overrides.move,
                applied.report_hold,
                self.simulation.report,
            ],
            afterwards=[sleep.let_wake, accounts.doubt_on_failure, self.rollouts.report],
            paused=[sleep.let_wake, tenant.report_pause, self.adoption.hand_back],
            finalize=[
                partial(retention.retain_deleted, self.datastores),
                nodes.delete_node_set,
                tenant.remove_workload,  # First, as an API server would write its data again.
                nodes.await_removal,
                accounts.release,
                keyrings.release,
                audit.delete_unused_policy,
                simulated_nodes.delete_config,
                tenant.delete_secrets,
            ],
            forget=[
                *(one.forget for one in (migrations, accounts, keyrings, bootstrap, sleep)),
                self.simulation.forget,
                self.feeds.forget,
                self.spare.forget_tenant,
            ],
            watches=[nodes.NODE_SET_CHANGED, pool.STARTING_CHANGED, upgrade.UPGRADE_CHANGED],
        )

    async def _repair(self, key: str) -> None:
        await self.bootstrap.repair(self.hub, key)
        await self.simulation.repair(self.hub, key)

    def add_to(self, manager: Manager, host: NodeHost | None = None) -> None:
        hub, runtime, datastores, keyrings = self.hub, self.runtime, self.datastores, self.keyrings
        writer, journals, disks = StatusWriter(hub), self.journals, Disks(hub, host)
        archives, volumes = self.archives, Volumes(hub, host)
        is_first = hub.options.shard.is_first
        manager.cache(*TENANT_KINDS, Namespace, TenantSecret, TenantConfigMap, ProviderSecret)
        manager.add(
            TenantReconciler(hub, runtime, self.steps()),
            (DataStoreReconciler if is_first else DataStoreFollower)(hub, datastores),
            self.adoption,
            RetainedTenantReconciler(hub, datastores, keyrings, host),
            EvictionReconciler(hub, datastores),
            SecretFinalizerReconciler(hub),
            BackupReconciler(hub, archives, datastores, keyrings, journals, volumes),
            BackupScheduleReconciler(hub, Shipper(hub, archives, journals)),
            RestoreReconciler(hub, runtime, archives, datastores, keyrings, journals, volumes),
            self.history,
            CheckpointReconciler(hub, runtime, journals, disks),
            ResetReconciler(hub, runtime, journals, disks, self._repair),
            HistoryQueryReconciler(hub, journals),
            upgrade.UpgradeReconciler(hub, runtime),
            self.storage_limit,
            self.freezing,
            collection := GarbageCollectionReconciler(hub, runtime, self.feeds),
            EncryptionReconciler(hub, runtime, datastores, keyrings, writer, journals.reseal),
            HealthReconciler(hub, runtime, keyrings, writer),
            TokenReconciler(hub, keyrings, writer),
            keyrings.plugins,
            CatalogEntryReconciler(hub, self.catalog.entries),
            self.catalog,
        )
        if not hub.options.beside_kamaji:
            manager.add(KubeconfigGeneratorReconciler(hub), PoolReconciler(hub, bool(host)))
            manager.add(TenantExpiryReconciler(hub), PoolExpiryReconciler(hub))
        if self.spare.host:
            manager.add(self.spare)
        if host:
            manager.cache(NodeSet)
            manager.add(
                NodeSetReconciler(hub, host, caches := TenantCaches(), datastores),
                NetworkPolicyReconciler(hub, host, caches),
                LoadBalancerReconciler(hub, host, caches),
            )
            manager.push_async_callback(caches.close_all)
        manager.expose(self.storage_limit.collect, self.freezing.collect)
        if is_first:  # These are read from the hub, and so are of all shards.
            manager.expose(
                partial(tenant_metrics.collect, hub, self.rollouts),
                partial(datastore_controller.collect, hub),
                partial(encryption_metrics.collect, hub),
            )
        manager.push_async_callback(datastores.close_all)
        followers = journals, self.storage_limit, self.freezing, self.spare, collection
        for part in (self.feeds, *followers, self.migrations):
            manager.push_async_callback(part.close)


def add_etcd(manager: Manager, runtime: StatefulRuntime, options: EtcdOptions) -> None:
    clusters = Clusters(hub := manager.hub, runtime, options)
    manager.cache(*ETCD_KINDS, EtcdSecret)
    manager.add(
        EtcdClusterReconciler(hub, clusters),
        EtcdSnapshotReconciler(hub, clusters),
        EtcdDefragReconciler(hub, clusters),
    )
    if hub.options.shard.is_first:
        manager.expose(partial(etcd_clusters.collect, hub))
    manager.push_async_callback(clusters.close)
