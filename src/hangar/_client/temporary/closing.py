"""Undoing what a workspace's owner has made."""

import fcntl
import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from hangar._api import names
from hangar._api.datastore import DEFAULT_DATASTORE, MADE_FOR_ANNOTATION, DataStore
from hangar._api.tenant import Tenant
from hangar._client import kinds, retained, tenants, waiting
from hangar._client.kinds import MODELS
from hangar._client.session import Session
from hangar._client.temporary.workspace import Duty, Workspace
from hangar._embedded import lifecycle
from hangar._features.etcd.resource.cluster import EtcdCluster
from hangar._features.pool.resource import (
    EXPIRES_AFTER_LABEL,
    RENEWED_LABEL,
    TEMPORARY_LABEL,
    Pool,
)
from hangar._kube.objects import NAMESPACE, Kind, Object, key_of, labels_of
from hangar._kube.verbs import Request
from hangar._supervisor.marker import OWNER_VARIABLE
from hangar._support.digest import digest
from hangar._support.errors import BadInput, HangarError
from hangar._support.files import locked, make_private_directory

_SECONDS = 120
_OUTSIDE_SECONDS = 10


def _use_lock(session: Session, key: str) -> Path:
    return session.cache.directory / "in-use" / digest([session.hub.server, key])


@contextmanager
def in_use(session: Session, key: str) -> Iterator[None]:
    """Of several runs on one named tenant, only the last stops it."""
    make_private_directory((path := _use_lock(session, key)).parent)
    with path.open("ab") as file:
        fcntl.flock(file, fcntl.LOCK_SH)
        yield


def check_unused(session: Session, key: str) -> None:
    try:
        with locked(_use_lock(session, key), wait=False):
            return
    except BlockingIOError:
        raise BadInput(
            f"Another run is using tenant {names.short(key)}. Wait for that to end."
        ) from None


def marked(workspace: Workspace, session: Session, duty: Duty) -> list[Object]:
    selector = f"{TEMPORARY_LABEL}={workspace.token}"
    return list(session.hub.items(duty.kind, duty.namespace, labelSelector=selector))


def spare(session: Session, kind: Kind, key: str) -> None:
    labels = dict.fromkeys((TEMPORARY_LABEL, EXPIRES_AFTER_LABEL))
    session.hub.patch(kind, key, {"metadata": {"labels": labels}})


def _delete(session: Session, kind: Kind, resources: list[Object]) -> None:
    for resource in resources:
        if kind == NAMESPACE:
            _check_empty(session, resource)
        session.hub.delete(kind, key_of(resource), resource["metadata"]["uid"])
    for ours in filter(None, map(kinds.typed, resources)):
        waiting.until_deleted(session, ours)


def _discharge(workspace: Workspace, duty: Duty) -> None:
    session, key = duty.session(_SECONDS), f"{duty.namespace}/{duty.to_stop}"
    if not duty.to_stop:
        _delete(session, duty.kind, marked(workspace, session, duty))
    elif not workspace.kept.exists() and (tenant := session.hub.read(Tenant, key)):
        with suppress(BlockingIOError), locked(_use_lock(session, key), wait=False):
            tenants.set_replicas(session, tenant, 0)
            waiting.until_stopped(session, key)


def _erase_outside_data(session: Session) -> None:
    """Erasing the home would leave tenants' data and accounts in a datastore outside it."""
    stores = session.hub.read_all(DataStore)
    outside = {one.name for one in stores if MADE_FOR_ANNOTATION not in one.annotations}
    if outside := outside - {DEFAULT_DATASTORE}:
        _delete(session, Pool.KIND, list(session.hub.items(Pool.KIND)))
        there = [t for t in session.tenants() if t.status.storage.data_store_name in outside]
        for tenant in there:
            tenants.forgo_retention(session, tenant)
        _delete(session, Tenant.KIND, [tenant.to_dict() for tenant in there])
        kept = retained.listed(session)
        retained.purge(session, [one for one in kept if outside & {*one.spec.data_stores}])


def _end_processes(workspace: Workspace, with_helpers: bool) -> None:
    """They could otherwise start the hub again."""
    helpers = {(int(p.name), p.read_text()) for p in workspace.helpers.glob("*") if with_helpers}
    killed = {os.getpid()}
    while doomed := [
        process
        for process in psutil.process_iter(["environ", "create_time"], ad_value=None)
        if (process.info["environ"] or {}).get(OWNER_VARIABLE) == workspace.token
        or (process.pid, str(process.info["create_time"])) in helpers
        if process.pid not in killed
    ]:
        for process in doomed:
            killed.add(process.pid)
            with suppress(psutil.Error):
                process.kill()


def _check_empty(session: Session, namespace: Object) -> None:
    """The run's own have gone by now."""
    for kind in (Tenant.KIND, EtcdCluster.KIND):
        request = Request("GET", kind.path(f"{key_of(namespace)}/"), missing_ok=True)
        for found in session.hub.send(request).get("items", []):
            raise HangarError(f"Namespace {key_of(namespace)} stays, as {key_of(found)} is in it.")


def close(workspace: Workspace, *, with_helpers: bool = False) -> list[str]:
    """Returns what could not be undone. Helpers are those who opened it for its owner."""
    if not workspace.open_mark.exists():
        return []
    _end_processes(workspace, with_helpers)
    problems, keeps = [], workspace.kept.exists()
    # What refers to others goes first.
    order = {kind: -number for number, kind in enumerate(MODELS, 1)}
    for duty in sorted(
        workspace.duties(), key=lambda d: (d.to_stop, order.get(d.kind, 0), not d.namespace)
    ):
        try:
            if keeps or duty.hub or Path(duty.home) != workspace.home.root:
                _discharge(workspace, duty)
        except HangarError as error:
            problems.append(f"Could not clean up {duty.kind.plural}: {error}")
    if not keeps and workspace.home.root.exists():
        try:
            if lifecycle.is_up(workspace.home):
                _erase_outside_data(
                    Session(None, _OUTSIDE_SECONDS, quiet=True, home=workspace.home)
                )
        except HangarError as error:
            problems.append(f"Data may be left in a datastore: {error}")
        lifecycle.stop(workspace.home, time.monotonic() + _SECONDS, purge=True)
    workspace.open_mark.unlink()
    if workspace.keeper:
        workspace.keeper.terminate()
        workspace.keeper.wait()
    if workspace.lock:
        workspace.lock.close()
    if not keeps:
        shutil.rmtree(workspace.directory)
    return problems


def close_abandoned(directory: Path) -> None:
    close(Workspace(directory), with_helpers=True)


def renew(directory: Path, seconds: float) -> None:
    """Tells the hub that the owner of its temporary objects is still alive."""
    renewed = {"metadata": {"labels": {RENEWED_LABEL: str(int(time.time()))}}}
    for duty in (workspace := Workspace(directory)).duties():
        with suppress(HangarError, OSError):
            for resource in marked(workspace, session := duty.session(seconds), duty):
                if EXPIRES_AFTER_LABEL in labels_of(resource):
                    session.hub.patch(duty.kind, key_of(resource), renewed)
