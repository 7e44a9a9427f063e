"""How an object of any kind says that it is ready, or never will be."""

from typing import NamedTuple

from hangar._kube.objects import Object, dig, is_deleting

_CONDITIONS = {
    "Job": "Complete",
    "CustomResourceDefinition": "Established",
    "APIService": "Available",
    "Pod": "Ready",
    "Node": "Ready",
}
_PHASES = {"PersistentVolumeClaim": "Bound", "Namespace": "Active"}
_COUNTS = {
    "Deployment": ("spec.replicas", "replicas", "updatedReplicas", "availableReplicas"),
    "ReplicaSet": ("spec.replicas", "availableReplicas"),
    "StatefulSet": ("spec.replicas", "updatedReplicas", "readyReplicas"),
    "DaemonSet": ("status.desiredNumberScheduled", "updatedNumberScheduled", "numberAvailable"),
}
_FAILURES = {
    "Job": ("Failed", "True"),
    "CustomResourceDefinition": ("NamesAccepted", "False"),
    "Deployment": ("Progressing", "False"),
}
_BUILT_IN = (
    *("admissionregistration", "apiextensions", "apiregistration", "certificates", "coordination"),
    *("discovery", "events", "flowcontrol.apiserver", "networking", "node", "rbac.authorization"),
    *("resource", "scheduling", "storage"),
)
OUTDATED = "its status is from before its last change"


class State(NamedTuple):
    met: bool
    text: str


def conditions(resource: Object) -> list[Object]:
    """Anybody's status may be of any shape."""
    found = dig(resource, "status.conditions")
    return [c for c in found if isinstance(c, dict)] if isinstance(found, list) else []


def is_current(resource: Object, condition: Object | None = None) -> bool:
    """Whether the status, or one condition, speaks of the present spec, as far as it tells."""
    parts = [resource.get("status"), *conditions(resource)]
    if condition and "observedGeneration" in condition:
        parts = [condition]
    elif condition:
        parts = parts[:1]
    seen = [n for part in parts if isinstance(n := dig(part, "observedGeneration"), int)]
    return not seen or max(seen) >= dig(resource, "metadata.generation", 0)


def find_condition(resource: Object, name: str) -> Object:
    named = (c for c in conditions(resource) if str(c.get("type")).lower() == name.lower())
    return next(named, {})


def _told(condition: Object) -> str:
    why = condition.get("message") or condition.get("reason")
    return f"{condition['type']} is {condition.get('status')}" + (f": {why}" if why else "")


def condition_state(resource: Object, name: str, wanted: str = "True") -> State:
    if not (condition := find_condition(resource, name)):
        return State(False, f"it has no condition {name} yet")
    if not is_current(resource, condition):
        return State(False, OUTDATED)
    return State(str(condition.get("status")).lower() == wanted.lower(), _told(condition))


def is_built_in(resource: Object) -> bool:
    group = resource["apiVersion"].rpartition("/")[0]
    return "." not in group or group.removesuffix(".k8s.io") in _BUILT_IN


def state(resource: Object) -> State:
    kind = resource["kind"] if is_built_in(resource) else None
    if is_deleting(resource):
        return State(False, "it is being deleted")
    if kind in _COUNTS:
        wanted, *counts = _COUNTS[kind]
        have = [dig(resource, f"status.{count}", 0) for count in counts]
        if "observedGeneration" not in resource.get("status", {}) or not is_current(resource):
            return State(False, OUTDATED)
        number = dig(resource, wanted, 0)
        if kind == "StatefulSet":  # Pods below the partition are not meant to be updated.
            have[0] = min(
                have[0] + dig(resource, "spec.updateStrategy.rollingUpdate.partition", 0), number
            )
        surplus = " and old ones remain" * (max(have) > number)
        return State(set(have) == {number}, f"{min(have)} of {number} pods are ready{surplus}")
    if kind in _PHASES:
        phase = dig(resource, "status.phase", "new")
        return State(phase == _PHASES[kind], f"it is {phase}")
    if kind and kind not in _CONDITIONS and not find_condition(resource, "Ready"):
        return State(True, "it exists")
    usual = "Programmed" if resource["kind"] == "Gateway" else "Ready"
    return condition_state(resource, _CONDITIONS.get(kind or "", usual))


def failure(resource: Object) -> str | None:
    """Why it has ended, if it has. Nothing about it changes after that."""
    kind = resource["kind"] if is_built_in(resource) else None
    if kind in _FAILURES and (found := condition_state(resource, *_FAILURES[kind])).met:
        return found.text
    phase = dig(resource, "status.phase")
    if (phase == "Failed" or (kind, phase) == ("Pod", "Succeeded")) and is_current(resource):
        why = dig(resource, "status.message") or find_condition(resource, "Ready").get("message")
        return f"its phase is {phase}" + (f": {why}" if why else "")
    return None


def stall(resource: Object) -> str | None:
    """Why its controller has given up until somebody acts, if it has."""
    found = condition_state(resource, "Stalled")
    return found.text.removeprefix("Stalled is True: ") if found.met else None
