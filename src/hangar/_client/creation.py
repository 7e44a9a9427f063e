"""Creating a tenant, or resuming the one of that name."""

from collections.abc import Iterator

from hangar._api import names
from hangar._client import nodes, tenants, waiting
from hangar._client.blueprint import EXTRA_ARGS, Blueprint
from hangar._client.session import Session
from hangar._helper import needs
from hangar._kube.objects import (
    NAMESPACE,
    Kind,
    Object,
    annotations_of,
    dig,
    includes,
    is_deleting,
    key_of,
)
from hangar._kube.verbs import ApiError
from hangar._support.errors import BadInput
from hangar._toolbox import catalog


def _differences(tenant: Object, node_set: Object, blueprint: Blueprint) -> Iterator[str]:
    given = blueprint.given

    def flag(name: str, component: str = "apiServer") -> str:
        prefix, args = f"--{name}=", dig(tenant, f"spec.{EXTRA_ARGS}.{component}", [])
        return ",".join(arg.removeprefix(prefix) for arg in args if arg.startswith(prefix))

    version = tenant["spec"]["kubernetes"]["version"].removeprefix("v")
    asked_version = (given["kubernetes_version"] or "").removeprefix("v")
    actual = {
        "kubernetes_version": given["kubernetes_version"]
        if f"{version}.".startswith(f"{asked_version}.")
        else version,
        "replicas": tenants.running_replicas(tenant)
        if given["replicas"]
        else waiting.wanted_replicas(tenant),
        "nodes": nodes.count(node_set),
        "datastore": dig(tenant, "status.storage.dataStoreName") or dig(tenant, "spec.dataStore"),
        "feature_gates": flag("feature-gates"),
        "runtime_config": flag("runtime-config"),
        "controllers": flag("controllers", "controllerManager"),
        "sleep_after": annotations_of(tenant).get(names.SLEEP_ANNOTATION, ""),
        "key_algorithm": annotations_of(tenant).get(names.KEY_ALGORITHM_ANNOTATION, "ECDSA-P256"),
    }
    for name, value in actual.items():
        asked = given[name]
        if asked is not None and set(str(asked).split(",")) != set(str(value).split(",")):
            yield f"--{name.replace('_', '-')} is {value or 'not set'}, not {asked}"
    if blueprint.tenant_settings:
        wanted = blueprint.tenant(key_of(tenant), version)["spec"]
        settings = {path: dig(wanted, path) for path in (EXTRA_ARGS, "networkProfile", "addons")}
        for path, value in settings.items():
            if value and not includes(dig(tenant["spec"], path), value):
                yield f"spec.{path} is not as in the file"
        for name, value in blueprint.node_settings.items():
            if not includes(dig(node_set, f"spec.{name}"), value):
                yield f"the NodeSet's spec.{name} is not as in the file"


def check_datastore(session: Session, name: str) -> None:
    """And has kine at hand, if that needs it."""
    known = {key_of(item): item for item in session.hub.list(names.DATASTORE)["items"]}
    if not session.external_hub and dig(known.get(name, {}), "spec.driver", "etcd") != "etcd":
        session.fetch([("kine", catalog.KINE.default_version)])
    if name not in known:
        raise BadInput(
            f"There is no DataStore {name!r}. Choose from {', '.join(known)}, or apply one."
        )


def _resume(session: Session, tenant: Object, blueprint: Blueprint) -> None:
    node_set = session.node_set(key_of(tenant))
    if differences := "; ".join(_differences(tenant, node_set, blueprint)):
        session.say(
            f"Warning: tenant {names.short(key_of(tenant))} exists, and keeps its settings: "
            f"{differences}. Change them with `hangar upgrade`, `scale` or `apply`, or use "
            "--fresh to delete and recreate it."
        )
    if node_set or not blueprint.given["nodes"]:
        nodes.update(session, tenant, blueprint.given | {"nodes": None})
    if blueprint.given["replicas"] != 0:
        tenants.resume(session, tenant)


def _try_out(session: Session, kind: Kind, spec: Object, namespace: str = "default") -> None:
    try:
        session.hub.apply(kind, kind.new(f"{namespace}/hangar-dry-run", spec=spec), dry_run=True)
    except ApiError as error:
        if not error.is_refusal:
            raise
        raise BadInput(
            f"The {kind.name} for these settings is refused: {error.causes}. Correct them."
        ) from error


def _replace(
    session: Session, existing: Object, tenant: Object, node_spec: Object, fresh: bool
) -> None:
    key, namespace = key_of(tenant), tenant["metadata"]["namespace"]
    old_nodes = session.node_set(key)
    if dig(old_nodes, "status.subnet") and not (existing or fresh or is_deleting(old_nodes)):
        raise BadInput(
            f"An earlier tenant {names.short(key)} left its nodes' disks. To use them, apply a "
            "TenantControlPlane of that name; to erase them, add --fresh."
        )
    # Before anything is deleted or made, know that the rest will work.
    if existing or node_spec:
        _try_out(session, names.TENANT, tenant["spec"], namespace if existing else "default")
    if node_spec:
        session.prepare_nodes(tenant)
        _try_out(session, names.NODE_SET, node_spec)
    if existing or old_nodes:
        tenants.remove(session, existing, old_nodes)
        if node_spec:
            session.prepare_nodes(tenant)  # The helper leaves with the last cluster.
    elif not session.hub.get(NAMESPACE, namespace):
        session.hub.apply(NAMESPACE, NAMESPACE.new(namespace))
    if node_spec:
        nodes.create(session, key, node_spec)  # First, or the control plane would start twice.
    # Not a POST, which the API server delays by two seconds while a CRD is new.
    session.hub.apply(names.TENANT, tenant)


def submit(session: Session, key: str, blueprint: Blueprint, *, fresh: bool = False) -> None:
    given = blueprint.given
    if given["nodes"] and not session.external_hub:
        needs.check()
    tenants.check_replicas(session, given["replicas"] or 0)
    version = session.resolve("kube-apiserver", given["kubernetes_version"])
    # Without a home there is nothing to resume, and all the downloads can run together.
    session.prepare(*([] if session.home.manifest.exists() else [version]))
    if given["datastore"]:
        check_datastore(session, given["datastore"])

    existing = session.hub.get(names.TENANT, key)
    if "spec" in existing and not (fresh or is_deleting(existing)):
        _resume(session, existing, blueprint)
    else:
        node_spec = blueprint.node_set_spec()
        session.prepare(version)
        _replace(session, existing, blueprint.tenant(key, version), node_spec, fresh)
