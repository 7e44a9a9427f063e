"""The supervisor: one per home. It needs neither the hub nor the manager."""

import asyncio
import logging
import os
import re
import signal
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from hangar import __version__
from hangar._api.names import is_spare
from hangar._supervisor import freezing, logs, marker, records
from hangar._supervisor.component import ComponentRunner
from hangar._supervisor.index import Index
from hangar._supervisor.router import Router
from hangar._supervisor.sleep import Sleep
from hangar._supervisor.starts import StartLimiter
from hangar._supervisor.workload import WorkloadRunner
from hangar._support import daemon, rpc
from hangar._support.address import Address
from hangar._support.errors import HangarError
from hangar._support.files import make_private_directory
from hangar._support.home import Home
from hangar._workload import GatewayRoute, Workload


class _Subscriber:
    def __init__(self) -> None:
        self.changed: set[str] = set()
        self.wake = asyncio.Event()


class Supervisor:
    def __init__(self, home: Home) -> None:
        self._home = home
        self._runners: dict[str, WorkloadRunner] = {}
        self._index = Index()
        self._subscribers: set[_Subscriber] = set()
        self._router = Router(home.gateway_socket, self._on_route)
        self._starts = StartLimiter()
        self._sleep = Sleep(self._runners, self._router)
        self._stopping = daemon.termination()

    async def run(self) -> None:
        await self._recover()
        methods: Any = {
            "apply": self.apply,
            "attend": self.route,
            "expose": self.expose,
            "reserve": self.reserve,
            "rename": self.rename,
            "restart": self.restart,
            "restart-component": self.restart_component,
            "idle": self.idle,
            "freeze": self.freeze,
            "stop": self.stop,
            "remove": self.remove,
            "watch": self.watch,
            "summary": self.summary,
            "shutdown": self.shutdown,
            "abort": self.abort,
        }
        await rpc.serve(self._home.supervisor_socket, methods)
        chores = [
            asyncio.create_task(chore)
            for chore in (
                self._router.run(),
                self._router.end_hung_gateways(),
                self._keep_house(),
                self._sleep.run(),
            )
        ]
        await self._stopping.wait()
        for chore in chores:
            chore.cancel()
        await self._halt_everything()

    async def apply(self, workload: Any) -> Any:
        wanted = msgspec.convert(workload, Workload)
        self._runner(wanted.name).apply(wanted)
        return self._status(wanted.name)

    async def route(self, name: str, attendance: Any) -> Any:
        self._runner(name).route(msgspec.convert(attendance, GatewayRoute))
        return self._status(name)

    async def expose(
        self, name: str, address: Any, side_ports: dict[str, int], former_port: int = 0
    ) -> Any:
        requested = Address(*address) if address else None
        await self._runner(name).expose(requested, side_ports, former_port)
        return self._status(name)

    async def reserve(self, name: str, ports: list[str]) -> Any:
        self._runner(name).reserve(ports)
        return self._status(name)

    async def rename(self, name: str, to: str) -> Any:
        """It is adopted under the new name, as it would be after a death of the supervisor."""
        self._check_name(to)
        if name not in self._runners or to in self._runners:
            raise HangarError(f"The Workload {name} cannot become {to}.")
        self._runners[name].move_to(to)
        former, runner = self._runners.pop(name), self._load(to)
        self._publish(name)
        try:
            for route in former.routes():
                await self._router.remove(route)
            for index, replica in runner.replicas.items():
                for component, pid in former.replicas[index].pids.items():
                    await replica.runners[component].adopt(pid)
        finally:
            runner.start()
        return self._status(to)

    async def restart(self, name: str) -> Any:
        self._runner(name).restart()
        return self._status(name)

    async def restart_component(self, name: str, component: str) -> Any:
        if runner := self._runners.get(name):
            for replica in runner.replicas.values():
                replica.runners[component].restart()
        return self._status(name)

    async def idle(self, name: str) -> Any:
        names = runner.listeners if (runner := self._runners.get(name)) else []
        return await rpc.call(self._home.gateway_socket, "idle", names=names)

    def freeze(self, name: str, idle: float) -> AsyncIterator[bool]:
        if not (runner := self._runners.get(name)):
            raise HangarError(f"There is no Workload {name}.")
        return freezing.freeze(runner, self._home.gateway_socket, idle)

    async def stop(self, name: str) -> Any:
        runner = self._runners.get(name)
        if runner and runner.record.workload:
            runner.apply(msgspec.structs.replace(runner.record.workload, replicas=0))
        return self._status(name)

    async def remove(self, name: str) -> Any:
        """Stops the replicas. Called again once they are gone, it forgets the Workload."""
        await self.stop(name)
        if name in self._runners and not self._runners[name].replicas:
            await self._runners.pop(name).forget()
            self._publish(name)
        return self._status(name)

    async def watch(self) -> AsyncIterator[dict[str, Any]]:
        """Every status, and from then on those that changed. A removed one is null."""
        subscriber = _Subscriber()
        subscriber.changed.update(self._runners)
        self._subscribers.add(subscriber)
        try:
            while True:
                names, subscriber.changed = subscriber.changed, set()
                subscriber.wake.clear()
                yield {name: self._status(name) for name in names}
                with suppress(TimeoutError):  # Silence would look like a hung supervisor.
                    await asyncio.wait_for(subscriber.wake.wait(), 5)
        finally:
            self._subscribers.remove(subscriber)

    async def summary(self, names: list[str] | None) -> dict[str, Any]:
        """Just enough for a command to wait on, without our types."""
        summaries = {}
        for name in self._runners.keys() & (names or self._runners):
            status = self._runners[name].status()
            failure = status.failing and f"{status.failing.name}: {status.failing.failure}"
            summaries[name] = {
                "rolledOut": status.rolled_out,
                "failure": failure,
                "startedAt": {c.name: c.started_at for r in status.replicas for c in r.components},
                "supervisorVersion": __version__,
            }
        return summaries

    async def shutdown(self) -> None:
        self._stopping.set()

    async def abort(self) -> None:
        """For a home whose data is not wanted."""
        for component in self._components():
            if component.process:
                component.process.send(signal.SIGKILL)
        os._exit(0)

    def _status(self, name: str) -> Any:
        """With a time, as an answer and the watch can overtake each other."""
        runner = self._runners.get(name)
        return time.monotonic_ns(), runner and msgspec.to_builtins(runner.status())

    def _publish(self, name: str) -> None:
        if not self._stopping.is_set():
            self._sleep.heed(name)
        for subscriber in self._subscribers:
            subscriber.changed.add(name)
            subscriber.wake.set()

    def _on_route(self, route: str) -> None:
        if runner := self._runners.get(route.partition("/")[0]):
            runner.notify()

    def _load(self, name: str) -> WorkloadRunner:
        runner = WorkloadRunner(
            self._home, name, self._router, self._starts, self._runners, self._index, self._publish
        )
        self._runners[name] = runner
        return runner

    def _check_name(self, name: str) -> None:
        if self._stopping.is_set():
            raise HangarError("Hangar is shutting down. Run `hangar up` when it has.")
        if not re.fullmatch(r"[a-z][-.a-z0-9]*", name):
            raise HangarError(f"{name!r} cannot name a Workload.")

    def _runner(self, name: str) -> WorkloadRunner:
        self._check_name(name)
        if name not in self._runners:
            self._load(name).start()
        return self._runners[name]

    async def _recover(self) -> None:
        """Adopt what an earlier supervisor left running, before anybody asks about it."""
        for directory in make_private_directory(self._home.workloads).iterdir():
            try:
                if not directory.is_symlink():
                    self._load(directory.name)
            except msgspec.DecodeError as error:
                # The hub or `up` says again what it should be. Volumes are elsewhere.
                logging.error("%s is damaged (%s); discarding it", directory, error)
                records.discard(directory)
        found = marker.find(self._home)
        unclaimed = {role: pid for pid, role in found.items() if _leads_a_session(pid)}
        leaders = set(unclaimed.values())
        await asyncio.gather(
            *(
                replica.adopt(unclaimed)
                for runner in self._runners.values()
                for replica in runner.replicas.values()
            )
        )
        adopted = {found[pid] for pid in leaders} - unclaimed.keys()
        for pid, role in found.items():
            if role not in adopted:
                logging.warning("killing the stray process %d (%s)", pid, role)
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
        for runner in self._runners.values():
            self._router.wanted.update(runner.routes())
            runner.start()

    async def _keep_house(self) -> None:
        while marker.supervises(self._home):
            await self._router.catch_up()
            for log in self._growing_logs():
                with suppress(OSError):  # A full disk must not end the supervisor.
                    logs.rotate(log)
            await asyncio.sleep(2)
        await self.abort()  # With the home gone, nothing could stop its processes later.

    def _growing_logs(self) -> Iterator[Path]:
        with suppress(FileNotFoundError):
            for directory in self._home.logs.iterdir():
                if not (runner := self._runners.get(directory.name)) or runner.replicas:
                    yield from directory.glob("*.log")

    def _components(self) -> list[ComponentRunner]:
        return [
            component
            for runner in self._runners.values()
            for replica in runner.replicas.values()
            for component in replica.runners.values()
        ]

    async def _halt_everything(self) -> None:
        stages: dict[int, list[WorkloadRunner]] = {}
        for runner in self._runners.values():
            workload = runner.record.workload
            stages.setdefault(workload.stop_order if workload else 0, []).append(runner)
        for order in sorted(stages):
            await asyncio.gather(*(runner.halt() for runner in stages[order]))
        for name in filter(is_spare, list(self._runners)):  # No later manager would use it.
            await self._runners.pop(name).forget()


def _leads_a_session(pid: int) -> bool:
    try:
        return os.getsid(pid) == pid
    except ProcessLookupError:
        return False
