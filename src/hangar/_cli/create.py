"""hangar create."""

import re
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from hangar._api import names
from hangar._cli import contexts, lifecycle, options, output, waiting
from hangar._cli.session import Session
from hangar._kube.objects import NAMESPACE, Object, annotations_of, dig, is_deleting, key_of
from hangar._support.errors import BadInput, HangarError
from hangar._toolbox import catalog

_EXTRA_ARGS = "spec.controlPlane.deployment.extraArgs"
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


def _new_tenant(key: str, version: str, given: Object) -> Object:
    extra_args: dict[str, list[str]] = {}
    if gates := given["feature_gates"]:
        for component in ("apiServer", "controllerManager", "scheduler"):
            extra_args[component] = [f"--feature-gates={gates}"]
    if apis := given["runtime_config"]:
        extra_args.setdefault("apiServer", []).append(f"--runtime-config={apis}")
    deployment: Object = {"replicas": 1 if given["replicas"] is None else given["replicas"]}
    spec: Object = {
        "controlPlane": {
            "deployment": deployment | ({"extraArgs": extra_args} if extra_args else {}),
            "service": {"serviceType": "ClusterIP"},
        },
        "kubernetes": {"version": f"v{version}", "kubelet": {}},
        "dataStore": given["datastore"] or names.DEFAULT_DATASTORE,
    }
    algorithm = given["key_algorithm"]
    metadata = {"annotations": {names.KEY_ALGORITHM_ANNOTATION: algorithm}} if algorithm else {}
    return names.TENANT.new(key, metadata, spec=spec)


def _differences(tenant: Object, given: Object) -> Iterator[str]:
    def flag(name: str) -> str:
        prefix, args = f"--{name}=", dig(tenant, f"{_EXTRA_ARGS}.apiServer", [])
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
        "datastore": dig(tenant, "spec.dataStore", names.DEFAULT_DATASTORE),
        "feature_gates": flag("feature-gates"),
        "runtime_config": flag("runtime-config"),
        "key_algorithm": annotations_of(tenant).get(names.KEY_ALGORITHM_ANNOTATION, "ECDSA-P256"),
    }
    for name, value in actual.items():
        asked = given[name]
        if asked is not None and set(str(asked).split(",")) != set(str(value).split(",")):
            yield f"--{name.replace('_', '-')} is {value or 'not set'}, not {asked}"


def _check_datastore(session: Session, name: str) -> None:
    known = [item["metadata"]["name"] for item in session.hub.list(names.DATASTORE)["items"]]
    if name not in known:
        raise BadInput(
            f"There is no DataStore {name!r}. Choose from {', '.join(known)}, or apply one."
        )


def _resume(session: Session, tenant: Object, given: Object) -> None:
    if differences := "; ".join(_differences(tenant, given)):
        output.say(
            f"Warning: tenant {options.short(key_of(tenant))} exists, and keeps its settings: "
            f"{differences}. Change them with `hangar upgrade`, `scale` or `apply`, or use "
            "--fresh to delete and recreate it."
        )
    if given["replicas"] != 0:
        lifecycle.resume(session, tenant)


def _replace(session: Session, existing: Object, tenant: Object) -> None:
    namespace = tenant["metadata"]["namespace"]
    if existing:
        # Before the old one goes, know that the hub takes the new one.
        trial = tenant | {"metadata": tenant["metadata"] | {"name": "hangar-dry-run"}}
        session.hub.apply(names.TENANT, trial, dry_run=True)
        lifecycle.delete_and_wait(session, existing)
    elif not session.hub.get(NAMESPACE, namespace):
        session.hub.apply(NAMESPACE, NAMESPACE.new(namespace))
    # Not a POST, which the API server delays by two seconds while a CRD is new.
    session.hub.apply(names.TENANT, tenant)


def _merge(session: Session, tenant: Object, path: Path) -> None:
    context = contexts.context_name(key_of(tenant))
    if contexts.merge(path, tenant, session.admin_access(tenant), session.hub.server):
        output.say(f"Warning: replaced the context {context}, which was not from this hub.")
    output.say(f"The current context in {path} is {context}.")


@click.command()
@options.tenant()
@click.option(
    "--kubernetes-version",
    metavar="V",
    help=f"Such as 1.33 or 1.33.4. The default is {catalog.KUBERNETES.default_version}.",
)
@click.option("--replicas", type=click.IntRange(0), metavar="N", help="The default is 1.")
@click.option("--datastore", metavar="DS", help="The DataStore for its data.")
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
@click.option("--fresh", is_flag=True, help="First delete the tenant and its data, if it exists.")
@click.option("--no-merge", is_flag=True, help="Leave your kubeconfig alone.")
@options.waiting
def create(key: str, fresh: bool, no_merge: bool, **given: Any) -> None:
    """Create a cluster, or resume the one of that name."""
    began, session, name = time.monotonic(), Session.of(), options.short(key)
    kubeconfig_path = None if no_merge or not session.waits else contexts.target()
    lifecycle.check_replicas(session, given["replicas"] or 0)
    version = session.resolve("kube-apiserver", given["kubernetes_version"])
    # Without a home there is nothing to resume, and all the downloads can run together.
    session.prepare(*([] if session.home.manifest.exists() else [version]))
    if given["datastore"]:
        _check_datastore(session, given["datastore"])

    existing = session.hub.get(names.TENANT, key)
    if "spec" in existing and not (fresh or is_deleting(existing)):
        _resume(session, existing, given)
    else:
        session.prepare(version)
        _replace(session, existing, _new_tenant(key, version, given))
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
    next_command = f"kubectl {name} -- get namespaces" if running else f"start {name}"
    output.say(f"Try: hangar {next_command}")


COMMANDS = [create]
