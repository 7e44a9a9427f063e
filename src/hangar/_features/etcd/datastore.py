"""The DataStore that spec.dataStore asks for. Without tenants, the manager caches none."""

from collections.abc import Sequence

from hangar._api.datastore import MADE_FOR_ANNOTATION, DataStore
from hangar._controller.hub import HubClient
from hangar._features.etcd.plan import datastore as plan
from hangar._features.etcd.state import ClusterState
from hangar._kube.verbs import ApiError
from hangar._support.errors import Stalled, Waiting


async def ensure(state: ClusterState) -> None:
    cluster, name = state.cluster, state.cluster.resource.datastore_name
    if state.status.data_store_name not in ("", name):
        await withdraw(state)
    if not (asked := cluster.spec.data_store):
        return
    allowed = cluster.options.datastore_namespaces
    if allowed is not None and cluster.namespace not in allowed:
        raise Stalled(
            "DataStoreNotAllowed",
            f"A DataStore is for the whole cluster, and the namespace {cluster.namespace} may not "
            "make one. An administrator can list it under etcd.dataStoreNamespaces in the chart.",
        )
    if asked.ca_secret_ref:
        await state.clusters.read_secret(cluster, asked.ca_secret_ref.name, ["tls.crt", "tls.key"])
    current = await state.hub.read(DataStore, name)
    if current and current.annotations.get(MADE_FOR_ANNOTATION) != cluster.key:
        message = (
            f"DataStore {name} exists, and is not this cluster's. "
            "Choose another spec.dataStore.name."
        )
        raise Stalled("NameTaken", message, retry_after=5)
    state.status.data_store_name = name
    try:
        await state.hub.ensure(plan.resource(cluster, name), current)
    except ApiError as error:
        if error.code != 404:
            raise
        message = "The hub has no kind DataStore. Install Kamaji, or the rest of Hangar."
        raise Stalled("NoDataStores", message, retry_after=5) from error


async def _all_datastores(hub: HubClient) -> Sequence[DataStore]:
    try:
        return await hub.client.read_all(DataStore)
    except ApiError as error:
        if error.code != 404:
            raise
        return []


def _check_unused(datastore: DataStore, is_deleting: bool) -> None:
    if users := datastore.status.used_by:
        waits = "The cluster's deletion waits, and it serves, until they are deleted."
        advice = waits if is_deleting else "Change spec.dataStore back."
        message = f"DataStore {datastore.name} holds the data of {', '.join(users[:5])}. {advice}"
        raise Stalled("InUse", message, retry_after=1)
    if datastore.status.retained_tenants:
        raise Stalled(
            "InUse",
            f"DataStore {datastore.name} keeps the data of tenants that have left. "
            "`hangar list --deleted` shows until when, and `hangar delete --purge` erases it.",
            retry_after=1,
        )


async def withdraw(state: ClusterState) -> None:
    """Raises until no tenant has its data here, whoever wrote the DataStore."""
    resource, own = state.cluster.resource, None
    name = state.status.data_store_name or state.cluster.resource.datastore_name
    for found in await _all_datastores(state.hub):
        if found.name == name and found.annotations.get(MADE_FOR_ANNOTATION) == resource.key:
            own = found
        if found is own or (resource.is_deleting and resource.is_behind(found)):
            _check_unused(found, resource.is_deleting)
    if own:
        await state.hub.delete(own)
        raise Waiting("Deleting", f"Waiting for DataStore {name} to go.", retry_after=0.2)
    state.status.data_store_name = ""
