"""kwok's configuration. A Stage has a jq condition on an object, and a Go template of a patch."""

from functools import cache

from hangar._features.simulated_nodes.plan.nodes import CONFIGURATION
from hangar._features.simulated_nodes.resource import SIMULATED_LABEL
from hangar._kube.objects import LEASE, NODE, POD, Kind, Object, pruned
from hangar._support import yamltext

_RENEWAL = """
renewTime: {{ dateInZone "2006-01-02T15:04:05.000000Z" now "UTC" | Quote }}
"""
_HEARTBEAT = """
conditions:
{{ range NodeConditions }}
- type: {{ .type }}
  status: {{ Quote .status }}
  reason: {{ .reason }}
  message: ""
  lastHeartbeatTime: {{ Quote Now }}
{{ end }}
"""
_START = """
{{ $now := Quote Now }}
{{ $meta := .metadata }}
{{ $onHost := or .spec.hostNetwork false }}
phase: Running
startTime: {{ $now }}
hostIP: {{ NodeIPWith .spec.nodeName | Quote }}
podIP: {{ PodIPWith .spec.nodeName $onHost $meta.uid $meta.name $meta.namespace | Quote }}
conditions:
{{ range list "PodReadyToStartContainers" "Initialized" "ContainersReady" "Ready" }}
- {type: {{ . }}, status: "True", lastTransitionTime: {{ $now }} }
{{ end }}
containerStatuses:
{{ range .spec.containers }}
- name: {{ Quote .name }}
  image: {{ Quote .image }}
  ready: true
  started: true
  state: {running: {startedAt: {{ $now }} } }
{{ end }}
initContainerStatuses:
{{ range .spec.initContainers }}
- name: {{ Quote .name }}
  image: {{ Quote .image }}
  ready: true
  {{ if eq (or .restartPolicy "") "Always" }}
  started: true
  state: {running: {startedAt: {{ $now }} } }
  {{ else }}
  state:
    terminated: {exitCode: 0, reason: Completed, startedAt: {{ $now }}, finishedAt: {{ $now }} }
  {{ end }}
{{ end }}
"""
_READY_AGAIN = """
conditions: [{type: Ready, status: "True", lastTransitionTime: {{ Quote Now }} }]
"""
_EXIT = """
{{ $now := Quote Now }}
{{ $started := or .status.startTime Now | Quote }}
{{ $code := dig "metadata" "annotations" "kubehangar.io/exit-code" "0" . | atoi }}
{{ if .metadata.deletionTimestamp }}{{ $code = 143 }}{{ end }}
phase: {{ if $code }}Failed{{ else }}Succeeded{{ end }}
conditions:
{{ range list "ContainersReady" "Ready" }}
- type: {{ . }}
  status: "False"
  reason: {{ if $code }}PodFailed{{ else }}PodCompleted{{ end }}
  lastTransitionTime: {{ $now }}
{{ end }}
containerStatuses:
{{ range .spec.containers }}
- name: {{ Quote .name }}
  image: {{ Quote .image }}
  ready: false
  state:
    terminated:
      exitCode: {{ $code }}
      reason: {{ if $code }}Error{{ else }}Completed{{ end }}
      startedAt: {{ $started }}
      finishedAt: {{ $now }}
{{ end }}
"""

_READY = '([.status.conditions[]? | select(.type == "Ready") | .status][0])'
_HAS_LEASE = f'.metadata.annotations["{CONFIGURATION}"]'
_STAYS = "(.metadata.deletionTimestamp | not)"
_IS_JOBS = 'any(.metadata.ownerReferences[]?; .kind == "Job")'
_IS_ACTIVE = '(.status.phase | IN("Pending", "Running"))'
_TEARDOWN = {"durationMilliseconds": 500}
"""As with a kubelet, clients get to see that a pod has ended before it goes."""
# The node lifecycle controller does this to the pods of a node that has missed its heartbeats.
_WAS_MARKED = (
    'any(.status.conditions[]?; .type == "Ready" and .status == "False" and (.reason | not))'
)
_RUN_FOR = {
    "durationMilliseconds": 0,
    "durationFrom": {"expressionFrom": '.metadata.annotations["kubehangar.io/run-for"]'},
}


def _stage(name: str, kind: Kind, when: str, step: Object, delay: Object | None = None) -> Object:
    holds = {"key": f"{when} | tostring", "operator": "In", "values": ["true"]}
    spec = {
        "resourceRef": {"apiGroup": kind.api_version, "kind": kind.name},
        "selector": {"matchExpressions": [holds]},
        "delay": delay,
        "steps": [step],
    }
    return Kind("kwok.x-k8s.io/v1alpha1", "Stage", "stages").new(name, spec=pruned(spec))


def _status(template: str) -> Object:
    patch = {"subresource": "status", "root": "status", "type": "strategic", "template": template}
    return {"patch": patch}


@cache
def config(heartbeat_seconds: int) -> str:
    now_and_then = {
        "durationMilliseconds": heartbeat_seconds * 500,
        "jitterDurationMilliseconds": heartbeat_seconds * 1000,
    }
    return yamltext.dump(
        {
            "apiVersion": "config.kwok.x-k8s.io/v1alpha1",
            "kind": "KwokConfiguration",
            "options": {
                "podPlayStageParallelism": 16,
                "nodePlayStageParallelism": 4,
                "enableDebuggingHandlers": False,
                "enableProfilingHandler": False,
            },
        },
        # kwok's own leases have a holder, so a new kwok would have to wait until they expire.
        _stage(
            "lease-renew",
            LEASE,
            f'.metadata.labels["{SIMULATED_LABEL}"]',
            {"patch": {"root": "spec", "template": _RENEWAL}},
            now_and_then,
        ),
        _stage("node-ready", NODE, f'{_READY} | IN(null, "Unknown")', _status(_HEARTBEAT)),
        _stage(
            "node-heartbeat",
            NODE,
            f'{_READY} == "True" and ({_HAS_LEASE} | not)',
            _status(_HEARTBEAT),
            now_and_then,
        ),
        _stage("pod-start", POD, f'{_STAYS} and .status.phase == "Pending"', _status(_START)),
        _stage(
            "pod-ready",
            POD,
            f'{_STAYS} and .status.phase == "Running" and ({_IS_JOBS} | not) and {_WAS_MARKED}',
            _status(_READY_AGAIN),
        ),
        _stage(
            "pod-complete",
            POD,
            f'{_STAYS} and .status.phase == "Running" and {_IS_JOBS}',
            _status(_EXIT),
            _RUN_FOR,
        ),
        _stage("pod-stop", POD, f".metadata.deletionTimestamp and {_IS_ACTIVE}", _status(_EXIT)),
        _stage(
            "pod-delete",
            POD,
            f".metadata.deletionGracePeriodSeconds > 0 and ({_IS_ACTIVE} | not)",
            {"delete": True},
            _TEARDOWN,
        ),
    )
