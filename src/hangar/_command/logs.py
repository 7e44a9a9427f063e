"""Printing logs, from a home's files or from pods."""

import time
from collections import deque
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import ExitStack
from pathlib import Path
from typing import TypeVar

from hangar._client import output
from hangar._client.session import Session
from hangar._kube.models import Pod
from hangar._kube.objects import POD
from hangar._kube.verbs import target
from hangar._support.errors import BadInput, HangarError

Source = TypeVar("Source")

SYSTEM = ["hub", "manager", "gateway", "datastore", "supervisor", "nodes"]


def _choose(components: dict[Source, str], label: str, wanted: str | None) -> list[Source]:
    spellings = (wanted, f"kube-{wanted}", f"{wanted}-server")
    if chosen := [source for source, c in components.items() if not wanted or c in spellings]:
        return chosen
    known = ", ".join(sorted(set(components.values())))
    raise BadInput(f"{label} has no component {wanted!r}. Choose from {known}.")


def _log_files(directory: Path, label: str, component: str | None) -> list[Path]:
    files = sorted(directory.glob("*.log"), key=lambda path: path.stat().st_mtime)
    if not files:
        advice = "Add --system for Hangar's own" if label in SYSTEM else "See `hangar list`"
        raise BadInput(f"No tenant {label} has run here, so there are no logs. {advice}.")
    return _choose({path: path.name.partition(".")[0] for path in files}, label, component)


def show_pods(
    session: Session,
    namespace: str,
    selector: str,
    name: str,
    component: str | None,
    tail: int | None,
    follow: bool,
) -> None:
    containers = {
        (pod.key, container.name): container.name
        for pod in session.hub.read_all(Pod, namespace, labelSelector=selector)
        for container in pod.status.container_statuses
        if container.container_id
    }
    if not containers:
        raise HangarError(f"No pod of {name} has started, so there are no logs.")
    chosen = _choose(containers, name, component)

    def show(pod: str, container: str) -> None:
        query = {"follow": follow and "true", "tailLines": None if tail is None else str(tail)}
        prefix = f"[{container}.{pod.rpartition('-')[2]}] " if len(chosen) > 1 else ""
        for line in session.hub.lines(
            target(POD.path(pod) + "/log", container=container, **query)
        ):
            output.show(prefix + line)

    pool = ThreadPoolExecutor(len(chosen) if follow else 1)
    for job in as_completed([pool.submit(show, *source) for source in chosen]):
        try:
            job.result()
        except HangarError as error:
            output.say(f"Warning: {error}")


def show_files(
    directory: Path, name: str, component: str | None, tail: int | None, follow: bool
) -> None:
    paths = _log_files(directory, name, component)
    with ExitStack() as stack:
        readers = {}
        while True:
            for path in paths:
                if path not in readers:
                    readers[path] = stack.enter_context(path.open(errors="replace"))
                elif path.stat().st_size < readers[path].tell():
                    readers[path].seek(0)  # It was rotated.
                prefix = f"[{path.stem}] " if len(paths) > 1 else ""
                for line in deque(readers[path], maxlen=tail):
                    output.show(prefix + line.rstrip("\n"))
            if not follow:
                return
            time.sleep(0.2)
            paths, tail = _log_files(directory, name, component), None
