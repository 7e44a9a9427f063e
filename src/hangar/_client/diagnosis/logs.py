"""The ends of logs, in a home and of pods."""

import json
import time
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from hangar._api import names
from hangar._api.datastore import DEFAULT_DATASTORE, DataStore
from hangar._api.tenant import Tenant
from hangar._client import kinds, waiting
from hangar._client.diagnosis import pods
from hangar._client.diagnosis.causes import Link
from hangar._client.diagnosis.survey import Survey
from hangar._features.audit.plan.events import LINE_START as AUDIT_LINE
from hangar._features.encryption.resource import Encryption
from hangar._features.etcd.resource.member import EtcdMember
from hangar._features.nodes.resource import NodeSet
from hangar._kube.objects import POD, Object, key_of
from hangar._kube.verbs import ApiError, Unreachable, target
from hangar._support.home import Home, system_workload

MAX_BYTES = 256 * 2**10
_MAX_POD_LINES = 2000
_POD_SECONDS = 5


class Log(NamedTuple):
    name: str
    text: str


def _whole_lines(content: bytes) -> str:
    """A credential that is cut in two would not be recognised."""
    if len(content) > MAX_BYTES:
        content = content[-MAX_BYTES:].partition(b"\n")[2]
    return content.decode(errors="replace")


def of_file(path: Path) -> Log:
    content = b""
    with suppress(OSError), path.open("rb") as file:
        file.seek(max(path.stat().st_size - MAX_BYTES - 1, 0))
        content = file.read(MAX_BYTES + 1)
    return Log(f"{path.parent.name}/{path.name}", _whole_lines(content))


def of_container(survey: Survey, pod: Object, name: str, *, previous: bool = False) -> Log:
    label, lines, size = f"{key_of(pod)}/{name}{'.previous' * previous}.log", deque[str](), 0
    query = {"container": name, "tailLines": _MAX_POD_LINES, "previous": previous and "true"}
    if time.monotonic() > survey.deadline:
        survey.gaps["Time ran out before everything was read."] = None
        return Log(label, "")
    try:
        path = target(f"{POD.path(key_of(pod))}/log", limitBytes=16 * MAX_BYTES, **query)
        for line in survey.client.lines(path, _POD_SECONDS):
            lines.append("" if line.startswith(AUDIT_LINE) else line + "\n")  # It has whole URLs.
            size += len(line) + 1
    except (ApiError, Unreachable) as error:
        survey.gaps[f"Could not read {label}: {error}"] = None
    if size >= 16 * MAX_BYTES:
        lines.pop()  # The server has cut it.
    return Log(label, _whole_lines("".join(lines).encode()))


def of_pod(survey: Survey, pod: Object) -> Iterator[Log]:
    for container in pods.containers(pod):
        if container.container_id:
            yield of_container(survey, pod, container.name)
        if container.restart_count and not container.state.waiting:
            yield of_container(survey, pod, container.name, previous=True)


def _newest(home: Home, workloads: list[str], component: str) -> Log | None:
    paths = [p for name in workloads for p in (home.logs / name).glob(f"{component}*.log")]
    with suppress(FileNotFoundError):
        return of_file(max(paths, key=lambda path: path.stat().st_mtime)) if paths else None
    return None


def _managers_about(home: Home, key: str) -> Log | None:
    if not (log := _newest(home, [system_workload("manager")], "")):
        return None
    mention = f'"object": {json.dumps(key)}'
    return log._replace(text="\n".join(line for line in log.text.splitlines() if mention in line))


def of_system(home: Home, name: str, failure: str) -> Log | None:
    """`failure` begins with the component."""
    return _newest(home, [system_workload(name)], failure.partition(":")[0])


def of_link(survey: Survey, home: Home | None, link: Link) -> Log | None:
    """The one that is most likely to explain it."""
    if link.kind == POD.name:
        container = pods.culprit(link.resource)
        started = container and container.container_id and container.name
        return of_container(survey, link.resource, started) if started else None
    if not home:
        return None
    workloads, component = waiting.workloads_of(kinds.typed(link.resource)), ""
    if link.kind in (Tenant.KIND.name, NodeSet.KIND.name, Encryption.KIND.name):
        workloads = [names.tenant_workload(link.key)]
        known = {path.name.partition(".")[0] for path in (home.logs / workloads[0]).glob("*.log")}
        named = [name for name in sorted(known) if name in link.text.lower()]
        usual = {NodeSet.KIND.name: "kubelet"}.get(link.kind)
        component = next(iter(named), usual) or "-"
    elif link.kind == EtcdMember.KIND.name:
        workloads = [names.workload("member", link.key)]
    elif (link.kind, link.key) == (DataStore.KIND.name, DEFAULT_DATASTORE):
        workloads = [system_workload("datastore")]
    return _newest(home, workloads, component) or _managers_about(home, link.key)
