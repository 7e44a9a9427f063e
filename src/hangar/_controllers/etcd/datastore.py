"""The DataStore that spec.dataStore asks for."""

from hangar._api import names
from hangar._controllers.etcd.run import Run
from hangar._kube.objects import Object, annotations_of, dig, is_deleting
from hangar._kube.verbs import ApiError
from hangar._plan.etcd import datastore
from hangar._support.errors import Stalled, Waiting


async def ensure(run: Run) -> None:
    context, cluster, asked = run.context, run.cluster, run.cluster.spec.data_store
    name = asked and (asked.name or cluster.name)
    if run.status.get("dataStoreName") not in (None, name):
        await withdraw(run)
    if not (asked and name):
        return
    allowed = context.site.datastore_namespaces
    if allowed is not None and cluster.namespace not in allowed:
        raise Stalled(
            "DataStoreNotAllowed",
            f"A DataStore is for the whole cluster, and the namespace {cluster.namespace} may not "
            "make one. An administrator can list it under etcd.dataStoreNamespaces in the chart.",
        )
    if asked.ca_secret_ref:
        await context.read_secret(cluster, asked.ca_secret_ref.name, ["tls.crt", "tls.key"])
    current = await context.hub.get(names.DATASTORE, name)
    if current and annotations_of(current).get(names.MADE_FOR_ANNOTATION) != cluster.key:
        raise Stalled(
            "NameTaken",
            f"DataStore {name} exists, and is not this cluster's. "
            "Choose another spec.dataStore.name.",
            retry_after=5,
        )
    run.status["dataStoreName"] = name
    wanted = datastore.resource(cluster, name, run.status["endpoint"])
    try:
        await context.keep(names.DATASTORE, current, wanted, exact=False)
    except ApiError as error:
        if error.code != 404:
            raise
        message = "The hub has no kind DataStore. Install Kamaji, or the rest of Hangar."
        raise Stalled("NoDataStores", message, retry_after=5) from error


async def _all_datastores(run: Run) -> list[Object]:
    """From the hub: without tenants, the manager has no cache of them."""
    try:
        return list((await run.context.hub.list(names.DATASTORE))["items"])
    except ApiError as error:
        if error.code != 404:
            raise
        return []


async def withdraw(run: Run) -> None:
    """Raises until no tenant has its data here, whoever wrote the DataStore."""
    hub, cluster = run.context.hub, run.cluster
    asked = cluster.spec.data_store
    name = run.status.get("dataStoreName") or (asked and (asked.name or cluster.name))
    current = await hub.get(names.DATASTORE, name) if name else {}
    if annotations_of(current).get(names.MADE_FOR_ANNOTATION) != cluster.key:
        current = {}
    others = await _all_datastores(run) if is_deleting(cluster.resource) else []
    for found in [current, *(one for one in others if datastore.leads_to(one, cluster.resource))]:
        if users := dig(found, "status.usedBy"):
            advice = (
                "The cluster's deletion waits, and it serves, until they are deleted."
                if is_deleting(cluster.resource)
                else "Change spec.dataStore back."
            )
            raise Stalled(
                "InUse",
                f"DataStore {found['metadata']['name']} holds the data of {', '.join(users[:5])}. "
                f"{advice}",
                retry_after=1,
            )
    if current:
        await hub.delete(names.DATASTORE, str(name), current["metadata"]["uid"])
        raise Waiting("Deleting", f"Waiting for DataStore {name} to go.", retry_after=0.2)
    run.status.pop("dataStoreName", None)
