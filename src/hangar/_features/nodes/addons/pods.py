"""What the add-ons' Deployments have in common."""

from hangar._features.nodes.resource import NUMBER_LABEL
from hangar._kube import objects
from hangar._kube.objects import Object
from hangar._kube.planned import Planned, make
from hangar._local_cluster import image_name
from hangar._workload import Tool

NAMESPACE = "kube-system"


def account(name: str) -> Object:
    return {"kind": "ServiceAccount", "name": name, "namespace": NAMESPACE}


def rule(group: str, resources: str, verbs: str = "get list watch") -> Object:
    return {"apiGroups": [group], "resources": resources.split(), "verbs": verbs.split()}


def deployment(name: str, tool: Tool, container: Object, **pod: object) -> Planned:
    """Of one unprivileged pod on the first node. Only local nodes have its image."""
    labels = {"k8s-app": name}
    confined = {
        "allowPrivilegeEscalation": False,
        "capabilities": {"drop": ["ALL"]},
        "readOnlyRootFilesystem": True,
        "runAsNonRoot": True,
        "runAsUser": 65532,
    }
    own = {
        "name": tool.name,
        "image": image_name(tool.name, tool.version),
        "imagePullPolicy": "Never",
        "securityContext": confined,
        "volumeMounts": [{"name": "tmp", "mountPath": "/tmp"}],
    }
    spec = {
        "containers": [own | container],
        "nodeSelector": {NUMBER_LABEL: "1"},
        "priorityClassName": "system-cluster-critical",
        "serviceAccountName": name,
        "terminationGracePeriodSeconds": 5,
        "tolerations": [{"key": "node-role.kubernetes.io/control-plane", "operator": "Exists"}],
        "volumes": [{"name": "tmp", "emptyDir": {}}],
        **pod,
    }
    deployed = {
        "selector": {"matchLabels": labels},
        "strategy": {"type": "Recreate"},
        "template": {"metadata": {"labels": labels}, "spec": spec},
    }
    return make(objects.DEPLOYMENT, f"{NAMESPACE}/{name}", {"labels": labels}, spec=deployed)
