"""Merging, and the three-way merge that lets `hangar apply` take turns with `kubectl apply`.

Server-side apply would leave what the other has set, and turns an object into null when its last
field is removed.
"""

import json
from collections.abc import Sequence

from hangar._kube.objects import Object, annotations_of

LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"


def merged(base: Object, patch: Object) -> Object:
    return base | {
        name: merged(base[name], value)
        if isinstance(value, dict) and isinstance(base.get(name), dict)
        else value
        for name, value in patch.items()
    }


def without(fields: Object, paths: Sequence[str]) -> Object:
    def rest(name: str, value: object) -> object:
        inner = [path.removeprefix(f"{name}.") for path in paths if path.startswith(f"{name}.")]
        return without(value, inner) if inner and isinstance(value, dict) else value

    return {name: rest(name, value) for name, value in fields.items() if name not in paths}


def _with_annotations(resource: Object, annotations: dict[str, str]) -> Object:
    return resource | {"metadata": resource["metadata"] | {"annotations": annotations}}


def with_removals(last: object, wanted: Object) -> Object:
    if not isinstance(last, dict):
        return wanted
    return dict.fromkeys(last) | {
        name: with_removals(last.get(name), value) if isinstance(value, dict) else value
        for name, value in wanted.items()
    }


def difference(before: Object, after: Object) -> Object:
    """The merge patch that turns one into the other."""
    return dict.fromkeys(before.keys() - after.keys()) | {
        name: difference(before[name], value)
        if isinstance(value, dict) and isinstance(before.get(name), dict)
        else value
        for name, value in after.items()
        if before.get(name) != value
    }


def patch_for(current: Object, wanted: Object) -> Object:
    """A merge patch that sets `wanted`, and removes what only the last applied manifest had."""
    annotations = annotations_of(wanted)
    annotations.pop(LAST_APPLIED, None)
    record = json.dumps(_with_annotations(wanted, annotations), sort_keys=True)
    try:
        last = json.loads(annotations_of(current).get(LAST_APPLIED, "{}"))
    except ValueError:
        last = {}
    return with_removals(last, _with_annotations(wanted, annotations | {LAST_APPLIED: record}))
