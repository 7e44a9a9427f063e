"""Acting as a ServiceAccount of a cluster, and what its roles allow."""

import json
from collections.abc import Iterator

from hangar._client.audit_log import AuditLog
from hangar._features.audit.plan import rbac
from hangar._kube import discovery
from hangar._kube.blocking import BlockingClient
from hangar._kube.kubeconfig import Access
from hangar._kube.models import (
    ClusterRole,
    ClusterRoleBinding,
    Role,
    RoleBinding,
    ServiceAccount,
    Subject,
)
from hangar._kube.verbs import Request
from hangar._support.errors import BadInput, NotFound

VARIABLE = "HANGAR_SERVICE_ACCOUNT"
TOKEN_SECONDS = 24 * 3600

_EVERYBODY = ("system:authenticated", "system:serviceaccounts")


def _check_exists(admin: BlockingClient, key: str) -> None:
    if not admin.read(ServiceAccount, key):
        known = [one.key for one in admin.read_all(ServiceAccount)]
        others = [k for k in known if not (k.startswith("kube-") or k.endswith("/default"))]
        advice = f"Choose from {', '.join(others[:10])}, or apply it" if others else "Apply it"
        raise NotFound(f"The cluster has no ServiceAccount {key}. {advice}.")


def access_as(
    admin: BlockingClient, access: Access, key: str, seconds: float = TOKEN_SECONDS
) -> Access:
    """With a token and a namespace, as its pods would have them."""
    _check_exists(admin, key)
    body = json.dumps({"spec": {"expirationSeconds": int(seconds)}}).encode()
    answer = admin.send(Request("POST", f"{ServiceAccount.KIND.path(key)}/token", body))
    return Access(
        access.server,
        access.ca,
        token=answer["status"]["token"],
        server_name=access.server_name,
        namespace=key.partition("/")[0],
        proxy=access.proxy,
        skips_tls_verify=access.skips_tls_verify,
    )


def _is_own(subject: Subject, bound_in: str, key: str) -> bool:
    if subject.kind == "ServiceAccount":
        return f"{subject.namespace or bound_in}/{subject.name}" == key
    return subject.name in (rbac.user_of(key), f"system:serviceaccounts:{key.partition('/')[0]}")


def _grants(admin: BlockingClient, key: str) -> Iterator[rbac.Grant]:
    bindings: list[ClusterRoleBinding | RoleBinding] = [
        *admin.read_all(ClusterRoleBinding),
        *admin.read_all(RoleBinding),
    ]
    for binding in bindings:
        is_own = any(_is_own(one, binding.namespace, key) for one in binding.subjects)
        if is_own or any(one.name in _EVERYBODY for one in binding.subjects):
            name = binding.role_ref.name
            is_local = binding.role_ref.kind == Role.KIND.name
            role = (
                admin.read(Role, binding.beside(name))
                if is_local
                else admin.read(ClusterRole, name)
            )
            for rule in (role and role.rules) or []:
                title = f"{binding.role_ref.kind} {binding.beside(name) if is_local else name}"
                yield rbac.Grant(title, binding.namespace, rule, is_own)


def review(admin: BlockingClient, log: AuditLog, key: str, since: float) -> rbac.Review:
    requests = [request for request in log.read() if request.time >= since]
    if not any(request.user == rbac.user_of(key) for request in requests):
        _check_exists(admin, key)
        raise BadInput(
            f"No request of ServiceAccount {key} is on record. Run your program with its "
            "kubeconfig first."
        )
    return rbac.review(key, requests, list(_grants(admin, key)), discovery.cluster_scoped(admin))
