"""Finding a Kamaji that runs on the hub."""

import re
from typing import NamedTuple

from hangar._api import names
from hangar._api.tenant import Tenant
from hangar._kube.client import Client
from hangar._kube.models import Pod
from hangar._kube.objects import Kind

PAUSES_FROM = "edge-25.7.2"

_SELECTOR = "app.kubernetes.io/component=controller-manager"
_REVIEW = Kind(
    "authorization.k8s.io/v1", "SubjectAccessReview", "subjectaccessreviews", namespaced=False
)


class Operator(NamedTuple):
    pod: str
    image: str


def _release(image: str) -> tuple[int, ...]:
    """Of the tags edge-25.7.2 and 26.3.2-edge. Others, such as latest and v1.0.0, have none."""
    tag = image.partition("@")[0].rpartition(":")[2]
    match = re.fullmatch(r"(?:edge-|v)?(\d\d)\.(\d+)\.(\d+)(?:-.*)?", tag)
    return tuple(map(int, match.groups())) if match else ()


def honours_pause(image: str) -> bool:
    return _release(image) >= _release(PAUSES_FROM)


async def _may_manage_tenants(client: Client, pod: Pod) -> bool:
    """Anybody can make a pod look like Kamaji's, and must not stop Hangar by that."""
    spec = {
        "user": f"system:serviceaccount:{pod.namespace}:{pod.spec.service_account_name}",
        "groups": ["system:serviceaccounts", f"system:serviceaccounts:{pod.namespace}"],
        "resourceAttributes": {
            "verb": "update",
            "group": names.KAMAJI,
            "resource": Tenant.KIND.plural,
            "subresource": "status",
        },
    }
    review = await client.create(_REVIEW, _REVIEW.typed({"metadata": {}, "spec": spec}))
    return bool(review["status"]["allowed"])


async def find(client: Client) -> list[Operator]:
    """By the label that its chart gives it, its image and its rights."""
    # From the API server's cache, as etcd would have to read every pod.
    listed = await client.list(Pod.KIND, labelSelector=_SELECTOR, resourceVersion="0")
    return [
        Operator(pod.key, container.image)
        for pod in map(Pod.parse, listed["items"])
        if pod.status.phase not in ("Failed", "Succeeded")
        for container in pod.spec.containers
        if container.name == "manager" and "kamaji" in container.image
        if await _may_manage_tenants(client, pod)
    ]
