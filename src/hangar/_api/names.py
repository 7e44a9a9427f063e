"""The API groups, and the names by which Hangar's processes know a tenant."""

import re

from hangar._support.errors import BadInput

KAMAJI = "kamaji.clastix.io"
HANGAR = "kubehangar.io"
SYSTEM_NAMESPACE = "hangar-system"
MANAGER = "hangar-manager"
GATEWAY = "hangar-gateway"

NAMESPACE_NAME = "[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?"
TENANT_NAME = "[a-z]([-a-z0-9]{0,61}[a-z0-9])?"
_SPARE = "spare."
PREFLIGHT_PREFIX = "kms."
"""Begins the name of a KMS plugin that runs for a moment. No tenant has a dot in its name."""

PROJECT_LABEL = f"{KAMAJI}/project"
NAME_LABEL = f"{KAMAJI}/name"
COMPONENT_LABEL = f"{KAMAJI}/component"
REPLICA_SELECTOR = f"{NAME_LABEL},{COMPONENT_LABEL}=deployment"
ETCD_OPERATOR = "etcd-operator.cozystack.io"
ETCD_CLUSTER_LABEL = f"{ETCD_OPERATOR}/cluster"
ETCD_SELECTOR = "app.kubernetes.io/managed-by=etcd-operator"


def tenant_key(text: str) -> str:
    """`namespace/name`, from what the user typed."""
    key = text if "/" in text else f"default/{text}"
    if not re.fullmatch(f"{NAMESPACE_NAME}/{TENANT_NAME}", key):
        raise BadInput(
            f"{text[:140]!r} cannot name a tenant. Write `name` or `namespace/name`, each at most "
            "63 lower-case letters, digits and inner dashes; the name starts with a letter."
        )
    return key


def short(key: str) -> str:
    return key.removeprefix("default/")


def server_name(key: str) -> str:
    """The name by which the gateway routes. Every tenant's certificate has it."""
    namespace, _, name = key.partition("/")
    return f"{name}.{namespace}.svc"


def key_of_server_name(host: str) -> str:
    return f"{parts[1]}/{parts[0]}" if (parts := host.split("."))[2:] == ["svc"] else ""


def network_policy_of(key: str) -> str:
    return f"{key}-egress"


def gateway_path(key: str) -> str:
    return f"/clusters/{key.replace('/', ':')}"


def is_preflight(key: str) -> bool:
    return key.partition("/")[2].startswith(PREFLIGHT_PREFIX)


def workload(kind: str, key: str) -> str:
    return f"{kind}.{key.replace('/', '.')}"


def key_in(workload: str) -> str:
    return workload.partition(".")[2].replace(".", "/", 1)


def tenant_workload(key: str) -> str:
    return workload("tenant", key)


def spare_workload(suffix: str) -> str:
    return f"{_SPARE}{suffix}"


def is_spare(workload: str) -> bool:
    return workload.startswith(_SPARE)


def tenant_of(workload: str) -> str | None:
    key = key_in(workload)
    return key if workload.startswith("tenant.") and not is_preflight(key) else None


def service_account_key(text: str) -> str:
    """It also takes the name of the user, which is what the API server's errors show."""
    typed = str(text).strip().removeprefix("system:serviceaccount:")
    if not (parts := re.fullmatch(f"({NAMESPACE_NAME})[/:](?P<name>[-.a-z0-9]{{1,253}})", typed)):
        raise BadInput(f"{typed[:100]!r} names no ServiceAccount. Write NAMESPACE/NAME.")
    return f"{parts[1]}/{parts['name']}"
