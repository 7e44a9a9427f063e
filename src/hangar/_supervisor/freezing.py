"""Has the gateway freeze a Workload, and keeps the probes from taking that for a failure."""

from collections.abc import AsyncIterator
from contextlib import ExitStack, aclosing, suppress
from pathlib import Path

from hangar._supervisor.workload import WorkloadRunner
from hangar._support import rpc
from hangar._support.tasks import until_either_ends


async def freeze(runner: WorkloadRunner, gateway: Path, idle: float) -> AsyncIterator[bool]:
    """Yields whether it is frozen. That ends with a client, a change, or either side's death."""
    status = runner.status()
    components = [one for replica in runner.replicas.values() for one in replica.freezable]
    pids = [one.process.pid for one in components if one.process]
    if status.desired == 1 and status.rolled_out and pids:
        with ExitStack() as stack:
            changed = stack.enter_context(runner.next_change())
            for component in components:
                stack.enter_context(component.unprobed())
            call = rpc.stream(gateway, "freeze", names=runner.listeners, pids=pids, idle=idle)
            async with aclosing(call):
                if await anext(call):
                    yield True
                    await until_either_ends(changed.wait(), _until_thawed(call))
    yield False


async def _until_thawed(call: AsyncIterator[object]) -> None:
    with suppress(OSError):
        await anext(call)
