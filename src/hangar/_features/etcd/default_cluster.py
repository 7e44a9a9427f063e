"""The EtcdCluster that the chart asks for. Helm cannot make it, as its CRD comes later."""

import math

from hangar._api.datastore import DataStore
from hangar._features.etcd.plan import space
from hangar._features.etcd.resource.cluster import DEFAULT_ETCD, EtcdCluster
from hangar._features.etcd.resource.location import Claim, Location
from hangar._features.etcd.resource.settings import EtcdStorage, Tuning
from hangar._kube.client import Client
from hangar._kube.objects import VOLUME_CLAIM, Object
from hangar._support.quantity import bytes_in

_CLAIM = f"{DEFAULT_ETCD}-snapshots"
_DESTINATION = Location(pvc=Claim(_CLAIM))
_SECURED: Object = {"tls": {"client": {"builtIn": {}}, "peer": {"builtIn": {}}}}


def _claim(namespace: str, given: Object) -> Object:
    """With room for those that are kept and for the next. It has no owner, and so it stays."""
    storage, options = (
        EtcdStorage.parse(given.get("storage", {})),
        Tuning.parse(given.get("options", {})),
    )
    quota = options.quota_backend_bytes or space.quota_for(bytes_in(storage.size))
    size = math.ceil((given["snapshots"]["keep"] + 1) * quota / 2**30)
    asked = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": f"{size}Gi"}}}
    if storage.storage_class_name is not None:
        asked["storageClassName"] = storage.storage_class_name
    return VOLUME_CLAIM.new(f"{namespace}/{_CLAIM}", spec=asked)


async def offer(client: Client, namespace: str, name: str, given: Object) -> None:
    """As the DataStore `name`, unless somebody has brought their own. The hub checks the spec."""
    current = await client.read(EtcdCluster, key := f"{namespace}/{DEFAULT_ETCD}")
    if not current and await client.get(DataStore.KIND, name):
        return
    spec = _SECURED | given | {"dataStore": given.get("dataStore", {}) | {"name": name}}
    if spec.get("snapshots") and "destination" not in spec["snapshots"]:
        if current and (own := current.spec.snapshots) and own.destination != _DESTINATION:
            spec["snapshots"] = own.to_dict()
        else:
            spec["snapshots"] = {"keep": 4, "destination": _DESTINATION.to_dict()} | spec[
                "snapshots"
            ]
            if not await client.get(VOLUME_CLAIM, f"{namespace}/{_CLAIM}"):
                await client.create(VOLUME_CLAIM, _claim(namespace, spec))
    await client.apply(EtcdCluster.KIND, EtcdCluster.KIND.new(key, spec=spec))
