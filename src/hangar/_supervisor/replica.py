"""One replica: a directory of files, some ports, and a process per component."""

import asyncio
import os
import re
import signal
import time
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from hangar._gateway.listener import Listener
from hangar._supervisor import marker, priority, records
from hangar._supervisor.component import ComponentRunner
from hangar._supervisor.probe import Prober
from hangar._supervisor.process import Process
from hangar._supervisor.starts import StartLimiter
from hangar._support import ports
from hangar._support.address import LOOPBACK, Address
from hangar._support.files import make_private_directory
from hangar._support.home import Home
from hangar._workload import GATE, Component, Probe, ReplicaStatus, Workload, expand

# Not the whole environment: etcd obeys ETCD_*, and the rest is none of a tenant's business.
_INHERITED = re.compile(
    r"PATH|HOME|TZ|TMPDIR|LANG|LC_ALL|LD_LIBRARY_PATH|SSL_CERT_(FILE|DIR)|(?i:(https?|no)_proxy)"
)


class Replica:
    def __init__(
        self,
        home: Home,
        workload: str,
        index: int,
        record: records.ReplicaRecord,
        starts: StartLimiter,
        on_change: Callable[[], None],
    ) -> None:
        self.index = index
        self.record = record
        self.directory = home.workloads / workload / str(index)
        self.revision = record.template.revision
        self.lost_a_port = False
        self._home = home
        self._workload = workload
        self._files = {file.name: file.content for file in record.template.files}
        self.runners: dict[str, ComponentRunner] = {}
        for component in record.template.components:
            log = home.log(workload, component.name, index)
            serves = any(port.name == record.template.serving_port for port in component.ports)
            self.runners[component.name] = ComponentRunner(
                component.name,
                log,
                launch=partial(self._launch, component.name, log),
                readiness=self._prober(component.readiness),
                liveness=self._prober(component.liveness),
                startup=self._prober(component.startup),
                after=self._cue(component),
                on_change=on_change,
                starts=starts if serves and GATE in record.ports else None,
            )

    def backends(self, name: str | None = None) -> tuple[Address, ...]:
        """A port, by default the serving one, while its component is ready."""
        template = self.record.template
        return tuple(
            Address(LOOPBACK, self.record.ports[port.name])
            for component in template.components
            for port in component.ports
            if port.name == (name or template.serving_port)
            and self.runners[component.name].ready.is_set()
        )

    @property
    def address(self) -> Address | None:
        """Where it serves the Workload's clients, if it does."""
        return None if self.record.retiring else next(iter(self.backends()), None)

    @property
    def freezable(self) -> list[ComponentRunner]:
        """Those that others wait for come first."""
        marked = [one for one in self.record.template.components if one.freezes]
        return [self.runners[one.name] for one in sorted(marked, key=lambda one: bool(one.after))]

    @property
    def gate(self) -> Listener | None:
        port = self.record.ports.get(GATE)
        backends = () if self.record.standby else self.backends()
        return Listener(Address(LOOPBACK, port), backends, hold=True) if port else None

    def status(self, wanted_revision: str) -> ReplicaStatus:
        return ReplicaStatus(
            index=self.index,
            updated=self.revision == wanted_revision and not self.lost_a_port,
            retiring=self.record.retiring,
            has_served=self.record.has_served and not self.lost_a_port,
            components=tuple(runner.status() for runner in self.runners.values()),
            address=self.address,
            ip=LOOPBACK,
            ports=self.record.ports,
        )

    def store(self, **changes: Any) -> None:
        """On disk first: what a full disk refuses must still look undone."""
        records.save(self.directory, record := replace(self.record, **changes))
        self.record = record

    def refresh(self, workload: Workload) -> None:
        template = workload.template
        if self.revision != workload.equivalent_revision:
            template = self.record.template.refreshed(template)
        if template != self.record.template:
            self._files.update({file.name: file.content for file in template.files})
            self._write_files()
            self.store(template=template)
            self.revision = template.revision

    async def adopt(self, unclaimed: dict[str, int]) -> None:
        """Take our processes out of `unclaimed`, which has process IDs by role."""
        await asyncio.gather(
            *(
                runner.adopt(pid)
                for name, runner in self.runners.items()
                if (pid := unclaimed.pop(self._role(name), None))
            )
        )

    @property
    def pids(self) -> dict[str, int]:
        return {name: one.process.pid for name, one in self.runners.items() if one.process}

    def start(self) -> None:
        for component in self.record.template.components:
            runner = self.runners[component.name]
            runner.is_standby = self.record.standby and bool(component.after)
            runner.start()

    async def stop(self) -> None:
        for runner in self.runners.values():
            runner.stop_restarting()
        # While they start, Kubernetes' programs take many seconds to heed a request to stop.
        has_nothing_to_finish = GATE in self.record.ports and not (
            self.record.has_served or self.record.template.volumes
        )
        for runner in reversed(self.runners.values()):
            if has_nothing_to_finish and runner.process:
                runner.process.send(signal.SIGKILL)
            await runner.stop()

    def _role(self, component: str) -> str:
        return f"{self._workload}/{self.index}/{component}"

    def _cue(self, component: Component) -> asyncio.Event | None:
        if not component.after:
            return None
        runner = self.runners[component.after]
        return runner.answering if GATE in self.record.ports else runner.ready

    def _prober(self, probe: Probe | None) -> Prober | None:
        return Prober(probe, self.record.ports[probe.port], self._files) if probe else None

    def _write_files(self) -> None:
        """From the record, before each start, so that a power cut cannot leave one short."""
        for name, content in self._files.items():
            path = self.directory / "files" / name
            if not path.exists() or path.read_bytes() != content:
                make_private_directory(path.parent)
                (draft := path.with_name(".draft")).write_bytes(content)
                draft.replace(path)

    def _value_of(self, kind: str, name: str) -> str:
        match kind:
            case "bind":
                return LOOPBACK
            case "port":
                return str(self.record.ports[name])
            case "file":
                return str(self.directory / "files" / name)
            case "audit":
                return str(self._home.logs / self._workload / f"audit.{self.index}.jsonl")
            case "volume":
                claims = {v.name: self._home.claim(v.claim) for v in self.record.template.volumes}
                own = self._home.volumes / self._workload / name
                return str(make_private_directory(claims.get(name, own)))
            case _:
                return str(make_private_directory(self.directory / "scratch"))

    def _environment(self, component: Component) -> Mapping[str, str]:
        inherited = {key: value for key, value in os.environ.items() if _INHERITED.fullmatch(key)}
        role = marker.value(self._home, self._role(component.name))
        if more := component.env.get("NO_PROXY"):
            usual = inherited.get("NO_PROXY") or inherited.get("no_proxy")
            inherited["NO_PROXY"] = f"{usual},{more}" if usual else more
        own = {key: value for key, value in component.env.items() if key != "NO_PROXY"}
        own |= {key: self._files[name].decode() for key, name in component.env_from.items()}
        return inherited | own | component.live_env | {marker.VARIABLE: role}

    def _launch(self, name: str, log: Path) -> Process:
        component = next(c for c in self.record.template.components if c.name == name)
        if not marker.supervises(self._home):
            raise OSError(f"{self._home.root} was deleted")
        for port in component.ports:
            number = self.record.ports[port.name]
            if not ports.is_free(number):
                self.lost_a_port = not port.fixed  # Then a replica with other ports takes over.
                raise OSError(f"port {number} of {LOOPBACK} is in use by another program")
        self._write_files()
        command = [str(component.executable), *(expand(a, self._value_of) for a in component.args)]
        directory = Path(self._value_of("scratch", ""))
        process = Process.start(command, self._environment(component), directory, log, time.time())
        if component.favoured:
            priority.favour(process.pid)
        return process
