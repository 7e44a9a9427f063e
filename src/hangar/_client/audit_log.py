"""Reading a tenant's audit log, from a home's files or from its pods."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from hangar._api import names
from hangar._api.tenant import Tenant
from hangar._client.faults import last_fault
from hangar._client.session import Session
from hangar._embedded import lifecycle
from hangar._features.audit.plan import summary
from hangar._features.audit.plan.events import LINE_START, Parser, Request
from hangar._features.audit.resource import has_own_audit_log, records_requests
from hangar._kube.attributes import Attributes
from hangar._kube.blocking import BlockingClient
from hangar._kube.models import Pod
from hangar._kube.objects import POD, Kind, dig
from hangar._kube.verbs import REQUEST_SECONDS, target
from hangar._support.errors import BadInput, TimedOut

_API_SERVER = "kube-apiserver"
_BUSIEST_WRITERS = 5
_START_SECONDS = 10


def check_recorded(tenant: Tenant) -> None:
    if has_own_audit_log(tenant):
        raise BadInput(
            f"{tenant.title} has audit flags of its own, so Hangar does not record its requests. "
            "Remove them from its extraArgs."
        )
    if not records_requests(tenant):
        raise BadInput(
            f"{tenant.title} does not record requests. Run `hangar scale {tenant.short_name} "
            "--record-requests`, and then make them again."
        )


class AuditLog:
    """It reads each line once."""

    def __init__(self, session: Session, key: str) -> None:
        self.since = 0.0
        """When the present test began."""
        self.last_faults = [Path(path) for path in [os.environ.get(last_fault.VARIABLE)] if path]
        self.session, self.key = session, key
        self._parser, self._requests = Parser(), list[Request]()
        self._offsets: dict[bytes, int] = {}
        self._last_lines: dict[str, str] = {}

    def read(self) -> list[Request]:
        """All that were answered so far."""
        check_recorded(self.session.tenant(self.key))
        self._read_more()
        return sorted(self._requests)

    def read_recent(self) -> list[Request]:
        return [request for request in self.read() if request.time >= self.since]

    def settle(self, quiet: float, timeout: float) -> None:
        self.read()
        began = last = time.monotonic()
        writes: list[Request] = []
        while True:
            asked_at, new = time.monotonic(), self._read_more()
            writes += (request for request in new if request.is_write)
            faults = list(filter(None, map(last_fault.pending, self.last_faults)))
            if faults or any(one.is_write or one.starts_a_controller for one in new):
                last = time.monotonic()
            elif asked_at - last >= quiet and not self._controllers_are_starting():
                return
            if last - began > timeout:
                busiest = summary.writers(writes)[:_BUSIEST_WRITERS]
                lines = "\n  ".join([*busiest, *(f"A client meets faults: {f}" for f in faults)])
                raise TimedOut(
                    f"Tenant {names.short(self.key)} has not settled in {timeout:g} s. "
                    f"These keep writing:\n  {lines}"
                )
            time.sleep(min(quiet / 10, 0.1))

    def _controllers_are_starting(self) -> bool:
        """The manager restarts them for a new CRD. Until they run, silence means nothing."""
        if self.session.external_hub:
            return False
        name = names.tenant_workload(self.key)
        state = lifecycle.summary(self.session.home, [name]).get(name, {})
        started = state.get("startedAt", {}).get("kube-controller-manager") or 0
        if time.time() - started > _START_SECONDS:
            return False
        return not any(one.starts_a_controller and one.time > started for one in self._requests)

    def _read_more(self) -> list[Request]:
        lines = self._from_pods() if self.session.external_hub else self._from_files()
        self._requests += (new := list(filter(None, map(self._parser.parse, lines))))
        return new

    def _from_files(self) -> Iterator[bytes]:
        """Rotation renames a file, so it is known by its first line. The older sort first."""
        directory = self.session.home.logs / names.tenant_workload(self.key)
        for path in sorted(directory.glob("audit.*.jsonl")):
            with suppress(FileNotFoundError), path.open("rb") as file:
                first = file.readline()
                file.seek(self._offsets.get(first, 0), os.SEEK_SET)
                while (line := file.readline()).endswith(b"\n"):
                    self._offsets[first] = file.tell()
                    yield line

    def _from_pods(self) -> Iterator[bytes]:
        hub, (namespace, name) = self.session.hub, self.key.split("/")
        for pod in hub.read_all(Pod, namespace, labelSelector=f"{names.NAME_LABEL}={name}"):
            if any(
                c.name == _API_SERVER and c.container_id for c in pod.status.container_statuses
            ):
                last = self._last_lines.get(pod.uid, "")
                query = {"timestamps": "true", "sinceTime": last and f"{last[:19]}Z"}
                path = target(f"{POD.path(pod.key)}/log", container=_API_SERVER, **query)
                for stamped in hub.lines(path, REQUEST_SECONDS):
                    stamp, _, line = stamped.partition(" ")
                    if line.startswith(LINE_START) and stamp > last:
                        self._last_lines[pod.uid] = stamp
                        yield line.encode()


def changed_until(client: BlockingClient) -> Callable[[Attributes], float | None]:
    """An object's managedFields get a new time, in whole seconds, only from a real change."""

    def of(asked: Attributes) -> float | None:
        version = f"{asked.group}/{asked.version}".lstrip("/")
        plural = asked.resource.partition("/")[0]
        is_namespaced = bool(asked.namespace) and (asked.group, plural) != ("", "namespaces")
        key = f"{asked.namespace}/{asked.name}" if is_namespaced else asked.name
        found = client.get(Kind(version, "", plural, is_namespaced), key)
        stamps = [one["time"] for one in dig(found, "metadata.managedFields", []) if "time" in one]
        return datetime.fromisoformat(max(stamps)).timestamp() + 1 if stamps else None

    return of
