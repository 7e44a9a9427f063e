"""Hangar's own kinds, for the code that handles objects of any kind."""

from hangar._api.datastore import DataStore
from hangar._api.tenant import Tenant
from hangar._features.backup.resource import Backup, BackupSchedule, Restore
from hangar._features.catalog.resource import CatalogEntry
from hangar._features.encryption.resource import Encryption
from hangar._features.etcd.resource.cluster import EtcdCluster
from hangar._features.etcd.resource.defrag import EtcdDefrag
from hangar._features.etcd.resource.member import EtcdMember
from hangar._features.etcd.resource.snapshot import EtcdSnapshot
from hangar._features.history.resource import Checkpoint, Reset
from hangar._features.kubeconfig_generator.resource import KubeconfigGenerator
from hangar._features.nodes.resource import NodeSet
from hangar._features.pool.resource import Pool
from hangar._features.upgrade.resource import Upgrade
from hangar._kube.blocking import parsed
from hangar._kube.model import CustomResource
from hangar._kube.objects import Object

APPLIED: tuple[type[CustomResource], ...] = (
    *(EtcdCluster, DataStore, NodeSet, Tenant, Encryption, KubeconfigGenerator, EtcdSnapshot),
    *(EtcdDefrag, Backup, BackupSchedule, Restore, Pool, CatalogEntry, Checkpoint, Reset),
    Upgrade,
)
"""Those that users write. What others refer to comes first."""
MODELS = {model.KIND: model for model in APPLIED}
OURS = MODELS | {EtcdMember.KIND: EtcdMember}

_BY_TYPE = {kind[:2]: model for kind, model in OURS.items()}


def typed(resource: Object) -> CustomResource | None:
    """None if it is of another kind."""
    model = _BY_TYPE.get((resource.get("apiVersion", ""), resource.get("kind", "")))
    return parsed(model, resource) if model else None
