"""The resources that `hangar create` makes of its options and of a kind file."""

import re
from collections.abc import Iterable
from typing import Protocol

from hangar._api.tenant import (
    FREEZE_ANNOTATION,
    KEY_ALGORITHM_ANNOTATION,
    SELECTOR_ANNOTATION,
    SLEEP_ANNOTATION,
    Tenant,
)
from hangar._client import nodes
from hangar._features.audit.resource import RECORD_ANNOTATION
from hangar._features.nodes.resource import ADDONS
from hangar._features.simulated_nodes.resource import (
    COUNT_ANNOTATION,
    SIMULATED_ANNOTATIONS,
    SimulatedNodes,
    has_simulated_nodes,
)
from hangar._features.storage_limit.resource import STORAGE_LIMIT_ANNOTATION
from hangar._kube.merge import merged
from hangar._kube.objects import Object, dig, pruned
from hangar._support import flags
from hangar._support.errors import BadInput

EXTRA_ARGS = "controlPlane.deployment.extraArgs"
FLAG_OPTIONS = {
    "controllers": ("controllerManager",),
    "runtime_config": ("apiServer",),
    "feature_gates": ("apiServer", "controllerManager", "scheduler"),
}
"""Each sets the flag of its name, for these components."""
_OPTIONS = (
    *("kubernetes_version", "replicas", "datastore", "datastore_selector", "key_algorithm"),
    *("nodes", "ports", "registries", "labels", "sleep_after", "storage_limit", *FLAG_OPTIONS),
    *("addons", "record_requests", "freeze_after", *SIMULATED_ANNOTATIONS),
)
_ANNOTATIONS = SIMULATED_ANNOTATIONS | {
    "key_algorithm": KEY_ALGORITHM_ANNOTATION,
    "datastore_selector": SELECTOR_ANNOTATION,
    "freeze_after": FREEZE_ANNOTATION,
    "sleep_after": SLEEP_ANNOTATION,
    "storage_limit": STORAGE_LIMIT_ANNOTATION,
    "record_requests": RECORD_ANNOTATION,
}


def annotations_for(given: Object, tenant: Tenant | None = None) -> dict[str, str]:
    """Those that these options set on a new tenant, or on this one."""
    asked = {
        annotation: str(value).lower() if isinstance(value, bool) else str(value)
        for option, annotation in _ANNOTATIONS.items()
        if (value := given.get(option)) is not None
    }
    flag_of = {a: f"--{option.replace('_', '-')}" for option, a in SIMULATED_ANNOTATIONS.items()}
    SimulatedNodes.of(asked, flag_of.__getitem__)
    has_count = COUNT_ANNOTATION in asked or (tenant and has_simulated_nodes(tenant))
    if not has_count and (settings := sorted(asked.keys() & flag_of)):
        raise BadInput(f"{flag_of[settings[0]]} is for simulated nodes. Add --simulated-nodes N.")
    return asked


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
    random_ports: set[int]


class Blueprint:
    def __init__(self, given: Object, file: KindFile | None = None) -> None:
        """Options win over the file."""
        self.given = dict.fromkeys(_OPTIONS) | given
        for name, value in file.options.items() if file else ():
            if self.given[name] is None:
                self.given[name] = value
        annotations_for(self.given)
        self.tenant_settings = file.tenant if file else {}
        self.node_settings = file.node_set if file else {}
        self.random_ports = file.random_ports if file else set()

    def _extra_args(self) -> dict[str, list[str]]:
        extra_args = dict(dig(self.tenant_settings, EXTRA_ARGS, {}))
        for option, components in FLAG_OPTIONS.items():
            if (asked := self.given[option]) is None:
                continue
            flag = option.replace("_", "-")
            for component in components:
                arguments = extra_args.get(component, [])
                items = [] if option == "controllers" else flags.items(arguments, flag)
                value = ",".join(
                    {i.partition("=")[0]: i for i in items + asked.split(",")}.values()
                )
                others = [text for text in arguments if flags.flag_name(text) != flag]
                extra_args[component] = [f"--{flag}={value}", *others]
        return extra_args

    def tenant(self, key: str, version: str) -> Object:
        given, extra_args = self.given, self._extra_args()
        deployment: Object = {"replicas": 1 if given["replicas"] is None else given["replicas"]}
        spec: Object = {
            "controlPlane": {
                "deployment": deployment | ({"extraArgs": extra_args} if extra_args else {}),
                "service": {"serviceType": "ClusterIP"},
            },
            "kubernetes": {"version": f"v{version}", "kubelet": {}},
        }
        spec |= {"dataStore": given["datastore"]} if given["datastore"] else {}
        settings = self.tenant_settings or ({"addons": ADDONS} if given["nodes"] else {})
        metadata = pruned({"annotations": annotations_for(given), "labels": given["labels"]})
        return Tenant.KIND.new(key, metadata, spec=merged(settings, spec))

    def node_set_spec(self) -> Object:
        """Empty if there are to be no nodes."""
        spec = self.node_settings | nodes.changes(self.node_settings, self.given)
        return spec if spec.get("replicas") else {}
