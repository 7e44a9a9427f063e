"""The resources that `hangar create` makes of its options and of a kind file."""

import re
from collections.abc import Iterable
from typing import Protocol

from hangar._api import names
from hangar._client import nodes
from hangar._kube.merge import merged
from hangar._kube.objects import Object, dig, pruned
from hangar._support.errors import BadInput

EXTRA_ARGS = "controlPlane.deployment.extraArgs"
_LISTS = ("feature_gates", "runtime_config")
_OPTIONS = (
    *("kubernetes_version", "replicas", "datastore", "datastore_selector", "key_algorithm"),
    *("controllers", "nodes", "ports", "registries", "labels", "sleep_after", *_LISTS),
)


def controllers_flag(chosen: Iterable[str]) -> str:
    """Only these or, if they all begin with a dash, all but these."""
    listed = [name for text in chosen for name in text.replace(",", " ").split() if name != "none"]
    for name in listed:
        if not re.fullmatch(r"\*|-?[a-z][-a-z]*", name):
            raise BadInput(
                f"{name[:60]!r} is not a controller. Write names like namespace or -deployment."
            )
        if name.removesuffix("-controller") == "-serviceaccount":
            raise BadInput(
                "A tenant is Ready only with the serviceaccount controller. Leave it on."
            )
    every = "*" in listed or (listed and all(name.startswith("-") for name in listed))
    always = ["*", "bootstrapsigner", "tokencleaner"] if every else ["serviceaccount"]
    return ",".join(dict.fromkeys(listed + always))


class KindFile(Protocol):
    options: Object
    tenant: Object
    node_set: Object


class Blueprint:
    def __init__(self, given: Object, file: KindFile | None = None) -> None:
        """Options win over the file."""
        self.given = dict.fromkeys(_OPTIONS) | given
        for name, value in file.options.items() if file else ():
            if name in _LISTS and value and given[name]:
                pairs = f"{value},{given[name]}".split(",")
                self.given[name] = ",".join({p.partition("=")[0]: p for p in pairs}.values())
            elif given[name] is None:
                self.given[name] = value
        self.tenant_settings = file.tenant if file else {}
        self.node_settings = file.node_set if file else {}

    def tenant(self, key: str, version: str) -> Object:
        given = self.given
        extra_args: dict[str, list[str]] = {}
        if gates := given["feature_gates"]:
            for component in ("apiServer", "controllerManager", "scheduler"):
                extra_args[component] = [f"--feature-gates={gates}"]
        if apis := given["runtime_config"]:
            extra_args.setdefault("apiServer", []).append(f"--runtime-config={apis}")
        if (controllers := given["controllers"]) is not None:
            extra_args.setdefault("controllerManager", []).append(f"--controllers={controllers}")
        for component, arguments in dig(self.tenant_settings, EXTRA_ARGS, {}).items():
            extra_args.setdefault(component, []).extend(arguments)
        deployment: Object = {"replicas": 1 if given["replicas"] is None else given["replicas"]}
        spec: Object = {
            "controlPlane": {
                "deployment": deployment | ({"extraArgs": extra_args} if extra_args else {}),
                "service": {"serviceType": "ClusterIP"},
            },
            "kubernetes": {"version": f"v{version}", "kubelet": {}},
        }
        spec |= {"dataStore": given["datastore"]} if given["datastore"] else {}
        settings = self.tenant_settings or ({"addons": nodes.ADDONS} if given["nodes"] else {})
        options = {
            names.KEY_ALGORITHM_ANNOTATION: "key_algorithm",
            names.SELECTOR_ANNOTATION: "datastore_selector",
            names.SLEEP_ANNOTATION: "sleep_after",
        }
        marks = {
            name: given[option] for name, option in options.items() if given[option] is not None
        }
        metadata = pruned({"annotations": marks, "labels": given["labels"]})
        return names.TENANT.new(key, metadata, spec=merged(settings, spec))

    def node_set_spec(self) -> Object:
        """Empty if there are to be no nodes."""
        spec = self.node_settings | nodes.changes(self.node_settings, self.given)
        return spec if spec.get("replicas") else {}
