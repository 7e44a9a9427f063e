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
from hangar._client import tenants, waiting
from hangar._client.applying import HANGARS
from hangar._client.session import Session
from hangar._client.temporary.workspace import Duty, Workspace
from hangar._embedded import lifecycle
from hangar._kube.objects import NAMESPACE, Kind, Object, annotations_of, dig, key_of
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
    selector = f"{names.TEMPORARY_LABEL}={workspace.token}"
    return list(session.hub.items(duty.kind, duty.namespace, labelSelector=selector))


def spare(session: Session, kind: Kind, key: str) -> None:
    labels = dict.fromkeys((names.TEMPORARY_LABEL, names.EXPIRES_AFTER_LABEL))
    session.hub.patch(kind, key, {"metadata": {"labels": labels}})


def _delete(session: Session, kind: Kind, resources: list[Object]) -> None:
    for resource in resources:
        if kind == NAMESPACE:
            _check_empty(session, resource)
        session.hub.delete(kind, key_of(resource), resource["metadata"]["uid"])
    for resource in resources if kind in HANGARS else ():
        waiting.until_deleted(session, kind, resource)


def _discharge(workspace: Workspace, duty: Duty) -> None:
    session, key = duty.session(_SECONDS), f"{duty.namespace}/{duty.to_stop}"
    if not duty.to_stop:
        _delete(session, duty.kind, marked(workspace, session, duty))
    elif not workspace.kept.exists() and (tenant := session.hub.get(names.TENANT, key)):
        with suppress(BlockingIOError), locked(_use_lock(session, key), wait=False):
            tenants.set_replicas(session, tenant, 0)
            waiting.until_stopped(session, key)


def _erase_outside_data(session: Session) -> None:
    """Erasing the home would leave tenants' data and accounts in a datastore outside it."""
    stores = session.hub.items(names.DATASTORE)
    outside = {key_of(s) for s in stores if names.MADE_FOR_ANNOTATION not in annotations_of(s)}
    if outside := outside - {names.DEFAULT_DATASTORE}:
        _delete(session, names.POOL, list(session.hub.items(names.POOL)))
        held = session.hub.items(names.TENANT)
        there = [t for t in held if dig(t, "status.storage.dataStoreName") in outside]
        _delete(session, names.TENANT, there)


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
    for kind in (names.TENANT, names.ETCD_CLUSTER):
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
    order = {kind: -number for number, kind in enumerate(HANGARS, 1)}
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
