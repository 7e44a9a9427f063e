"""The tokens with which kubeadm joins nodes."""

import secrets
import string
from datetime import timedelta

from hangar._kube.models import ConfigMap
from hangar._kube.objects import SECRET, Object
from hangar._support import clock

GROUP = "system:bootstrappers:kubeadm:default-node-token"


def generate() -> str:
    alphabet = string.ascii_lowercase + string.digits
    return ".".join("".join(secrets.choice(alphabet) for _ in range(length)) for length in (6, 16))


def key(token: str) -> str:
    return f"kube-system/bootstrap-token-{token[:6]}"


def secret(token: str, life: timedelta, description: str) -> Object:
    token_id, token_secret = token.split(".")
    data = {
        "description": description,
        "token-id": token_id,
        "token-secret": token_secret,
        "expiration": clock.timestamp(clock.now() + life),
        "usage-bootstrap-authentication": "true",
        "usage-bootstrap-signing": "true",
        "auth-extra-groups": GROUP,
    }
    return SECRET.new(key(token), type="bootstrap.kubernetes.io/token", stringData=data)


def has_signed(cluster_info: ConfigMap, token: str) -> bool:
    """kubeadm trusts cluster-info only once the controller-manager has signed it for the token."""
    return f"jws-kubeconfig-{token[:6]}" in cluster_info.data
