"""Creating a tenant, or resuming the one of that name."""

from collections.abc import Iterator
from typing import Any

from hangar._api import names
from hangar._api.datastore import DataStore
from hangar._api.tenant import (
    FREEZE_ANNOTATION,
    KEY_ALGORITHM_ANNOTATION,
    SLEEP_ANNOTATION,
    Tenant,
)
from hangar._binaries import catalog, defaults
from hangar._client import nodes, simulation, tenants, waiting
from hangar._client.blueprint import EXTRA_ARGS, FLAG_OPTIONS, Blueprint, annotations_for
from hangar._client.session import Session, refusals
from hangar._features.audit.resource import records_requests
from hangar._features.nodes.resource import NodeSet
from hangar._features.simulated_nodes.resource import SIMULATED_ANNOTATIONS
from hangar._features.storage_limit.resource import STORAGE_LIMIT_ANNOTATION
from hangar._helper import needs
from hangar._kube.objects import (
    Kind,
    Object,
    annotations_of,
    dig,
    includes,
)
from hangar._support import flags
from hangar._support.errors import BadInput


def _without_ports(value: Any, ports: set[int]) -> Any:
    if isinstance(value, dict):
        return {
            name: _without_ports(item, ports)
            for name, item in value.items()
            if not (name in ("port", "hostPort") and isinstance(item, int) and item in ports)
        }
    return [_without_ports(item, ports) for item in value] if isinstance(value, list) else value


def _option_differences(
    tenant: Tenant, node_set: NodeSet | None, blueprint: Blueprint
) -> Iterator[str]:
    given, args = blueprint.given, tenant.deployment.extra_args
    version = given["kubernetes_version"] or ""
    is_that_version = f"{tenant.version}.".startswith(f"{version.removeprefix('v')}.")
    actual = {
        "kubernetes_version": version if is_that_version else tenant.version,
        "replicas": tenants.running_replicas(tenant)
        if given["replicas"]
        else tenant.deployment.replicas,
        "nodes": node_set.spec.replicas if node_set else 0,
        "datastore": tenant.status.storage.data_store_name or tenant.spec.data_store,
        "feature_gates": ",".join(flags.items(args.api_server, "feature-gates")),
        "runtime_config": ",".join(flags.items(args.api_server, "runtime-config")),
        "controllers": ",".join(flags.items(args.controller_manager, "controllers")),
        "freeze_after": tenant.annotations.get(FREEZE_ANNOTATION, ""),
        "sleep_after": tenant.annotations.get(SLEEP_ANNOTATION, ""),
        "storage_limit": tenant.annotations.get(STORAGE_LIMIT_ANNOTATION, ""),
        "key_algorithm": tenant.annotations.get(KEY_ALGORITHM_ANNOTATION, "ECDSA-P256"),
        **{option: tenant.annotations.get(a, "") for option, a in SIMULATED_ANNOTATIONS.items()},
    }
    for name, value in actual.items():
        # With a file, these are compared together with its flags.
        asked = None if blueprint.tenant_settings and name in FLAG_OPTIONS else given[name]
        if asked is not None and set(str(asked).split(",")) != set(str(value).split(",")):
            yield f"--{name.replace('_', '-')} is {value or 'not set'}, not {asked}"


def _file_differences(session: Session, tenant: Tenant, blueprint: Blueprint) -> Iterator[str]:
    """Between manifests, as only those tell which fields were given."""
    ports, key = blueprint.random_ports, tenant.key
    wanted = _without_ports(blueprint.tenant(key, tenant.version)["spec"], ports)
    stored = session.hub.get(Tenant.KIND, key)["spec"]
    for path in (EXTRA_ARGS, "networkProfile", "addons"):
        if (value := dig(wanted, path)) and not includes(dig(stored, path), value):
            yield f"spec.{path} is not as in the file"
    if session.node_set(key):
        spec = session.hub.get(NodeSet.KIND, key)["spec"]
        spec |= nodes.changes(spec, blueprint.given)  # Options such as --port take effect.
        for name, value in _without_ports(blueprint.node_set_spec(), ports).items():
            if not includes(spec.get(name), value):
                yield f"the NodeSet's spec.{name} is not as in the file"


def check_datastore(session: Session, name: str) -> None:
    """It also fetches kine, if the DataStore needs that."""
    known = {found.name: found.spec for found in session.hub.read_all(DataStore)}
    if name not in known:
        raise BadInput(
            f"There is no DataStore {name!r}. Choose from {', '.join(known)}, or apply one."
        )
    if not session.external_hub and (spec := known[name]) and spec.driver != "etcd":
        session.fetch([("kine", catalog.KINE.default_version)])


def _resume(session: Session, tenant: Tenant, blueprint: Blueprint) -> None:
    node_set = session.node_set(tenant.key)
    differences = list(_option_differences(tenant, node_set, blueprint))
    differences += (
        _file_differences(session, tenant, blueprint) if blueprint.tenant_settings else ()
    )
    if differences:
        session.say(
            f"Warning: tenant {tenant.short_name} exists, and keeps its settings: "
            f"{'; '.join(differences)}. Change them with `hangar upgrade`, `scale` or `apply`, or "
            "use --fresh, which deletes it with its data."
        )
    if (records := blueprint.given["record_requests"]) not in (None, records_requests(tenant)):
        session.hub.annotate(tenant, annotations_for({"record_requests": records}))
        if session.waits:
            waiting.until_annotations_apply(session, tenant)
    if node_set or not blueprint.given["nodes"]:
        nodes.update(session, tenant, blueprint.given | {"nodes": None})
    if blueprint.given["replicas"] != 0:
        tenants.resume(session, tenant)


def _dry_run(session: Session, kind: Kind, spec: Object, namespace: str = "default") -> None:
    with refusals(f"The {kind.name} for these settings", "Correct them."):
        session.hub.apply(kind, kind.new(f"{namespace}/hangar-dry-run", spec=spec), dry_run=True)


def _replace(
    session: Session,
    existing: Tenant | None,
    key: str,
    blueprint: Blueprint,
    version: str,
    fresh: bool,
) -> None:
    tenant, node_spec = blueprint.tenant(key, version), blueprint.node_set_spec()
    namespace, old_nodes = key.partition("/")[0], session.node_set(key)
    if old_nodes and old_nodes.status.subnet and not (existing or fresh or old_nodes.is_deleting):
        raise BadInput(
            f"An earlier tenant {names.short(key)} left its nodes' disks. To use them, apply a "
            "TenantControlPlane of that name; to erase them, add --fresh."
        )
    # Before anything is deleted or made, know that the rest will work.
    session.prepare(version)
    is_default = not (blueprint.given["kubernetes_version"] or session.external_hub)
    if is_default and (reason := defaults.why_older(version)):
        session.say(reason)
    simulation.prepare(session, annotations_of(tenant))
    if existing or node_spec:
        _dry_run(session, Tenant.KIND, tenant["spec"], namespace if existing else "default")
    if node_spec:
        session.prepare_nodes(version)
        _dry_run(session, NodeSet.KIND, node_spec)
        nodes.fetch_addons(session, node_spec)
    if existing or old_nodes:
        tenants.remove(session, existing, old_nodes, keep_context=True)
        if node_spec:
            session.prepare_nodes(version)  # The helper leaves with the last cluster.
    else:
        session.ensure_namespace(namespace)
    if node_spec:
        nodes.create(session, key, node_spec)  # First, or the control plane would start twice.
    # Not a POST, which the API server delays by two seconds while a CRD is new.
    session.hub.apply(Tenant.KIND, tenant)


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

    existing = session.hub.read(Tenant, key)
    if existing and existing.version and not (fresh or existing.is_deleting):
        _resume(session, existing, blueprint)
    else:
        _replace(session, existing, key, blueprint, version, fresh)
