"""The annotations that give a tenant simulated nodes. They are spelled like a kubelet's flags."""

import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Self, TypeVar

from hangar._api import names
from hangar._api.tenant import Tenant
from hangar._kube.objects import Object, pruned
from hangar._support.errors import BadInput

Parsed = TypeVar("Parsed")

MAX_SIMULATED_NODES = 5000
COUNT_ANNOTATION = f"{names.HANGAR}/simulated-nodes"
SIMULATED_ANNOTATIONS = {"simulated_nodes": COUNT_ANNOTATION} | {
    f"simulated_{setting}": f"{names.HANGAR}/simulated-{setting}"
    for setting in ("resources", "labels", "zones", "taints")
}
"""By the name of the option that sets each."""

SIMULATED_LABEL = f"{names.HANGAR}/simulated"
"""kwok looks after every Node that has it. It is also the key of their taint."""
NOT_SIMULATED = f"!{SIMULATED_LABEL}"
ZONE_LABEL = "topology.kubernetes.io/zone"

_WORD = "[A-Za-z0-9](?:[-_.A-Za-z0-9]{0,61}[A-Za-z0-9])?"
_KEY = f"(?:[a-z0-9](?:[-.a-z0-9]{{0,251}}[a-z0-9])?/)?{_WORD}"
_EFFECTS = {effect.lower(): effect for effect in ("NoSchedule", "PreferNoSchedule", "NoExecute")}
_MAX_ITEMS = 100


def _items(text: str, pattern: str, example: str) -> list[Any]:
    items = [] if text.strip().lower() == "none" else text.replace(",", " ").split()
    if len(items) > _MAX_ITEMS:
        raise BadInput(f"It has {len(items)} items. Give at most {_MAX_ITEMS}.")
    parsed = []
    for item in items:
        if not (match := re.fullmatch(pattern, item)):
            raise BadInput(f"{item[:100]!r} is not of the form {example}. Correct it.")
        parsed.append(match.groups(""))
    return parsed


def _count(text: str) -> int:
    if (
        not re.fullmatch("[0-9]{0,4}", text.strip())
        or int(text.strip() or 0) > MAX_SIMULATED_NODES
    ):
        raise BadInput(
            f"{text[:100]!r} is not a number from 0 to {MAX_SIMULATED_NODES}. Give one."
        )
    return int(text.strip() or 0)


def _resources(text: str) -> dict[str, str]:
    quantity = r"[0-9]{1,12}(?:\.[0-9]{1,3})?(?:[KMGTP]i|[mkMGTP])?"
    return dict(_items(text, f"({_KEY})=({quantity})", "memory=16Gi"))


def _labels(text: str) -> dict[str, str]:
    return dict(_items(text, f"({_KEY})=({_WORD})?", "key=value"))


def _zones(text: str) -> list[str]:
    return [zone for (zone,) in _items(text, f"({_WORD})", "zone-a")]


def _taints(text: str) -> list[Object]:
    pattern = f"({_KEY})(?:=({_WORD})?)?:((?i:{'|'.join(_EFFECTS)}))"
    found = _items(text, pattern, "key=value:NoSchedule")
    values = {(key, _EFFECTS[effect.lower()]): value for key, value, effect in found}
    return [
        pruned({"key": key, "value": v, "effect": effect}) for (key, effect), v in values.items()
    ]


class SimulatedNodes(NamedTuple):
    replicas: int
    resources: dict[str, str]
    labels: dict[str, str]
    zones: list[str]
    taints: list[Object]

    @classmethod
    def of(cls, annotations: Mapping[str, str], label: Callable[[str], str] = str) -> Self:
        """Raises BadInput, in which `label` gives what the user has called an annotation."""

        def setting(name: str, parse: Callable[[str], Parsed]) -> Parsed:
            annotation = SIMULATED_ANNOTATIONS[f"simulated_{name}"]
            try:
                return parse(annotations.get(annotation, ""))
            except BadInput as error:
                raise BadInput(f"{label(annotation)}: {error}") from None

        return cls(
            setting("nodes", _count),
            setting("resources", _resources),
            setting("labels", _labels),
            setting("zones", _zones),
            setting("taints", _taints),
        )


def has_simulated_nodes(tenant: Tenant) -> bool:
    """Also with a count of 0, for Nodes that the user applies."""
    return COUNT_ANNOTATION in tenant.annotations
