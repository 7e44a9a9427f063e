"""hangar create."""

import re
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from hangar._api import names
from hangar._cli import contexts, lifecycle, nodes, options, output, reach, waiting
from hangar._cli.blueprint import EXTRA_ARGS, Blueprint
from hangar._cli.session import Session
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
from hangar._support.errors import BadInput, HangarError
from hangar._toolbox import catalog

_GATE = r"[A-Za-z][A-Za-z0-9:]*=(?i:true|false)"
_API_SWITCH = r"[A-Za-z0-9./-]+(=(?i:true|false))?"


def _pairs(pattern: str, example: str) -> Any:
    def check(_: click.Context, __: click.Parameter, given: tuple[str, ...]) -> str | None:
        pairs = [pair.strip() for text in given for pair in text.split(",") if pair.strip()]
        for pair in pairs:
            if not re.fullmatch(pattern, pair):
                raise click.BadParameter(f"{pair!r} is not of the form {example}.")
        return ",".join(re.sub("=.*", lambda value: value[0].lower(), p) for p in pairs) or None

    return check


def _differences(tenant: Object, node_set: Object, blueprint: Blueprint) -> Iterator[str]:
    given = blueprint.given

    def flag(name: str) -> str:
        prefix, args = f"--{name}=", dig(tenant, f"spec.{EXTRA_ARGS}.apiServer", [])
        return ",".join(arg.removeprefix(prefix) for arg in args if arg.startswith(prefix))

    version = tenant["spec"]["kubernetes"]["version"].removeprefix("v")
    asked_version = (given["kubernetes_version"] or "").removeprefix("v")
    actual = {
        "kubernetes_version": given["kubernetes_version"]
        if f"{version}.".startswith(f"{asked_version}.")
        else version,
        "replicas": lifecycle.running_replicas(tenant)
        if given["replicas"]
        else waiting.wanted_replicas(tenant),
        "nodes": nodes.count(node_set),
        "datastore": dig(tenant, "status.storage.dataStoreName") or dig(tenant, "spec.dataStore"),
        "feature_gates": flag("feature-gates"),
        "runtime_config": flag("runtime-config"),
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
        output.say(
            f"Warning: tenant {options.short(key_of(tenant))} exists, and keeps its settings: "
            f"{differences}. Change them with `hangar upgrade`, `scale` or `apply`, or use "
            "--fresh to delete and recreate it."
        )
    if node_set or not blueprint.given["nodes"]:
        nodes.update(session, tenant, blueprint.given | {"nodes": None})
    if blueprint.given["replicas"] != 0:
        lifecycle.resume(session, tenant)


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
            f"An earlier tenant {options.short(key)} left its nodes' disks. To use them, apply a "
            "TenantControlPlane of that name; to erase them, add --fresh."
        )
    # Before anything is deleted or made, know that the rest will work.
    if existing or node_spec:
        _try_out(session, names.TENANT, tenant["spec"], namespace if existing else "default")
    if node_spec:
        session.prepare_nodes(tenant)
        _try_out(session, names.NODE_SET, node_spec)
    if existing or old_nodes:
        lifecycle.remove(session, existing, old_nodes)
        if node_spec:
            session.prepare_nodes(tenant)  # The helper leaves with the last cluster.
    elif not session.hub.get(NAMESPACE, namespace):
        session.hub.apply(NAMESPACE, NAMESPACE.new(namespace))
    if node_spec:
        nodes.create(session, key, node_spec)  # First, or the control plane would start twice.
    # Not a POST, which the API server delays by two seconds while a CRD is new.
    session.hub.apply(names.TENANT, tenant)


def _read(config: str | None, key: str | None, given: Object) -> tuple[str, Blueprint]:
    file = None
    if config is not None:
        from hangar._cli.kind.translation import Translation

        file = Translation(config)
        for field in file.unhonoured:
            output.say(f"Warning: {file.source}: not honoured: {field}.")
        key = key or (file.name and options.tenant_key(file.name))
    if not key:
        raise click.UsageError("Missing argument 'NAME'.")
    return key, Blueprint(given, file)


def _merge(session: Session, tenant: Object, path: Path) -> None:
    context = contexts.context_name(key_of(tenant))
    # Or the next command would take the tenant for the hub.
    switch = not (session.external_hub and path.resolve() == session.external_hub.resolve())
    if contexts.merge(
        path, tenant, session.admin_access(tenant), session.hub.server, switch=switch
    ):
        output.say(f"Warning: replaced the context {context}, which was not from this hub.")
    if switch:
        output.say(f"The current context in {path} is {context}.")
    else:
        output.say(f"{path} has the context {context}. The current one stays the hub's.")


@click.command()
@options.tenant(required=False)
@click.option(
    "--kubernetes-version",
    metavar="V",
    help=f"Such as 1.33 or 1.33.4. The default is {catalog.KUBERNETES.default_version}.",
)
@click.option("--replicas", type=click.IntRange(0), metavar="N", help="The default is 1.")
@click.option("--datastore", metavar="DS", help="The DataStore for its data.")
@click.option(
    "--datastore-selector", metavar="LABELS", help="Or the least loaded one with these labels."
)
@click.option(
    "--feature-gates",
    multiple=True,
    metavar="GATE=BOOL,..",
    callback=_pairs(_GATE, "Name=true"),
    help="For all three components.",
)
@click.option(
    "--runtime-config",
    multiple=True,
    metavar="API=BOOL,..",
    callback=_pairs(_API_SWITCH, "group/version=true"),
    help="APIs to turn on or off.",
)
@click.option(
    "--key-algorithm",
    type=click.Choice(["ECDSA-P256", "RSA-2048", "RSA-3072", "RSA-4096"]),
    help="For its certificates. The default is ECDSA-P256.",
)
@nodes.node_options
@click.option(
    "--config",
    type=click.Path(allow_dash=True),
    metavar="KIND.yaml",
    help="One of kind's cluster files. It may give the NAME.",
)
@click.option("--fresh", is_flag=True, help="First delete the tenant and its data, if it exists.")
@click.option("--no-merge", is_flag=True, help="Leave your kubeconfig alone.")
@options.waiting
def create(key: str | None, config: str | None, fresh: bool, no_merge: bool, **given: Any) -> None:
    """Create a cluster, or resume the one of that name."""
    began, session = time.monotonic(), Session.of()
    key, blueprint = _read(config, key, given)
    name, given = options.short(key), blueprint.given
    if given["nodes"] and not session.external_hub:
        needs.check()
    kubeconfig_path = None if no_merge or not session.waits else contexts.target()
    lifecycle.check_replicas(session, given["replicas"] or 0)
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
    if not session.waits:
        output.say(f"Tenant {name} is on its way. Run this again without --no-wait to finish.")
        return

    try:
        tenant = waiting.until_settled(session, names.TENANT, key)
    except HangarError:
        tenant = session.hub.get(names.TENANT, key)
        if kubeconfig_path and dig(tenant, "status.kubernetesResources.deployment.readyReplicas"):
            _merge(session, tenant, kubeconfig_path)  # Its old replicas still serve.
        raise
    running = waiting.wanted_replicas(tenant)
    output.say(
        f"Tenant {name} is {'ready' if running else 'stopped'} after "
        f"{time.monotonic() - began:.1f} s: Kubernetes {tenant['spec']['kubernetes']['version']} "
        f"at https://{tenant['status']['controlPlaneEndpoint']}."
    )
    if kubeconfig_path:
        _merge(session, tenant, kubeconfig_path)
    if running and reach.is_internal(session, tenant):
        output.say(
            "Warning: that address is a ClusterIP. From outside the cluster, use "
            "`hangar kubectl`, or set spec.controlPlane.service.serviceType."
        )
    listing = "nodes" if given["nodes"] else "namespaces"
    next_command = f"kubectl {name} -- get {listing}" if running else f"start {name}"
    output.say(f"Try: hangar {next_command}")


COMMANDS = [create]
