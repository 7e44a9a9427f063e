"""Members of Groups as the supervisor's processes, and tasks as the manager's own children."""

import asyncio
import shutil
from collections.abc import Sequence
from contextlib import suppress
from subprocess import DEVNULL, PIPE, STDOUT

from hangar._kube.objects import Object
from hangar._runtime.base import ClaimStatus
from hangar._runtime.process import ProcessRuntime
from hangar._supervisor.logs import cause_in
from hangar._support.address import LOOPBACK, Address
from hangar._support.files import make_private_directory, write_private
from hangar._support.home import Home
from hangar._workload import (
    Group,
    Outcome,
    ServiceSpec,
    Tool,
    Workload,
    WorkloadStatus,
    expand,
)


class LocalStatefulRuntime:
    def __init__(self, home: Home, processes: ProcessRuntime) -> None:
        self.listeners = processes.listeners
        self._home = home
        self._processes = processes
        self._tasks: dict[str, asyncio.Task[Outcome]] = {}

    def workloads(self) -> list[str]:
        return self._processes.workloads()

    def status(self, name: str) -> WorkloadStatus:
        return self._processes.status(name)

    def ignored(self, workload: Workload) -> dict[str, list[str]]:
        return self._processes.ignored(workload)

    def prepare(self, name: str, tools: Sequence[Tool]) -> None:
        self._processes.prepare(name, tools)

    async def expose(self, group: Group) -> Address:
        return (await self._processes.expose(group.name, ServiceSpec(0))).address

    async def locate(self, group: Group, name: str, ports: dict[str, int]) -> dict[str, Address]:
        reserved = await self._processes.reserve(name, list(ports))
        return {port: Address(LOOPBACK, reserved[port]) for port in ports}

    async def keep_claim(self, claim: Object) -> ClaimStatus:
        """A directory, which its first user makes."""
        return ClaimStatus()

    async def claims(self, namespace: str) -> list[str]:
        return [path.name for path in self._home.claim(namespace).glob("*")]

    async def erase_claim(self, key: str) -> None:
        with suppress(FileNotFoundError):
            await asyncio.to_thread(shutil.rmtree, self._home.claim(key))

    async def apply(self, workload: Workload) -> None:
        await self._processes.apply(workload)

    async def restart(self, name: str) -> None:
        await self._processes.restart(name)

    async def stop(self, name: str) -> None:
        await self._processes.stop(name)

    async def reach(self, name: str, port: int) -> Address:
        return Address(LOOPBACK, port)

    async def run(self, task: Workload) -> Outcome | None:
        if task.name not in self._tasks:
            self.prepare(task.name, [c.tool for c in task.template.components if c.tool])
            running = self._tasks[task.name] = asyncio.create_task(self._run(task))
            running.add_done_callback(lambda _: self._processes.announce(task.name))
        return self._tasks[task.name].result() if self._tasks[task.name].done() else None

    async def remove(self, name: str) -> bool:
        if task := self._tasks.pop(name, None):
            task.cancel()
            await asyncio.wait([task])
        return name not in self.workloads() or await self._processes.remove(name)

    async def _run(self, task: Workload) -> Outcome:
        directory = self._home.run / "tasks" / task.name
        claims = {volume.name: volume.claim for volume in task.template.volumes}

        def value_of(kind: str, name: str) -> str:
            if kind == "volume":
                return str(make_private_directory(self._home.claim(claims[name])))
            return str(directory / kind / name)

        try:
            write_private(directory / "result", b"")
            for file in task.template.files:
                write_private(directory / "file" / file.name, file.content)
            for component in task.template.components:
                assert component.tool
                arguments = [expand(argument, value_of) for argument in component.args]
                if failure := await _execute(
                    [*self._processes.command(component.tool), *arguments]
                ):
                    return Outcome(False, failure)
            return Outcome(True, (directory / "result").read_text())
        except OSError as error:
            return Outcome(False, f"{error.filename} cannot be used: {error.strerror}. Mend that")
        finally:
            shutil.rmtree(directory, ignore_errors=True)


async def _execute(command: list[str]) -> str | None:
    """Why it failed, if it did. It is in our process group, which the supervisor ends with us."""
    process = await asyncio.create_subprocess_exec(
        *command, stdin=DEVNULL, stdout=PIPE, stderr=STDOUT
    )
    try:
        output, _ = await process.communicate()
    finally:
        if process.returncode is None:
            process.kill()
            await process.wait()
    if process.returncode:
        return cause_in(output.decode(errors="replace")) or f"exit status {process.returncode}"
    return None
