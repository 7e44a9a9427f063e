"""Getting a tenant for the length of a run."""

import secrets
from contextlib import ExitStack

from hangar._api.tenant import Tenant
from hangar._client import creation, waiting
from hangar._client.blueprint import Blueprint
from hangar._client.session import Session
from hangar._client.temporary import claims, closing
from hangar._client.temporary.workspace import Workspace
from hangar._kube.objects import Object


def new_key(session: Session, stem: str = "test") -> str:
    namespace = session.hub_access.namespace if session.external_hub else "default"
    return f"{namespace}/{stem}-{secrets.token_hex(4)}"


def recording(given: Object) -> Object:
    """A tenant for tests records its requests, unless the options say otherwise."""
    return given | {"record_requests": given.get("record_requests") is not False}


def created(session: Session, workspace: Workspace, key: str, given: Object) -> Tenant:
    labels = workspace.labels_for(session, Tenant.KIND, key.partition("/")[0])
    creation.submit(session, key, Blueprint(recording(given) | {"labels": labels}))
    return waiting.until_settled(session, Tenant, key)


def claimed(session: Session, workspace: Workspace, pool: str) -> Tenant:
    labels = workspace.labels_for(session, Tenant.KIND, pool.partition("/")[0])
    return claims.claim(session, pool, labels)


def borrow(
    session: Session, workspace: Workspace, key: str, uses: ExitStack, *, keep_running: bool
) -> None:
    """Have a named tenant stopped in the end. Close `uses` before the workspace."""
    uses.enter_context(closing.in_use(session, key))
    if not keep_running:
        workspace.owe(session, Tenant.KIND, *key.split("/"))
