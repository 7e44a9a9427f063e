"""The order in which objects can be applied."""

_FIRST = (
    *("Namespace", "CustomResourceDefinition", "PriorityClass", "RuntimeClass", "StorageClass"),
    *("ServiceAccount", "Secret", "ConfigMap", "ClusterRole", "Role"),
)
_LAST = ("ValidatingWebhookConfiguration", "MutatingWebhookConfiguration")
"""They would refuse the rest, until their servers run."""


def rank(kind: str) -> int:
    if kind in _FIRST:
        return _FIRST.index(kind) - len(_FIRST)
    return 2 if kind in _LAST else 0
