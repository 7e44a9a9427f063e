"""hangar task relay, which lets the manager reach a plugin's socket. It has no need of gRPC."""

import asyncio
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from pathlib import Path
from typing import Any

import click

from hangar._command.options import Command
from hangar._kms import relay as relays
from hangar._support import daemon
from hangar._support.address import Address


def relay_options(command: Command) -> Command:
    kinds = {"host": str, "port": int, "ca": Path, "identity": Path}
    for name, kind in kinds.items():
        option: Callable[[Command], Command] = click.option(
            f"--relay-{name}", type=kind, hidden=True
        )
        command = option(command)
    return command


def serve(
    socket: str, given: dict[str, Any], *plugins: Callable[[], AbstractAsyncContextManager[None]]
) -> None:
    async def run() -> None:
        stopping = daemon.termination()
        async with AsyncExitStack() as stack:
            for plugin in plugins:
                await stack.enter_async_context(plugin())
            if given["relay_port"]:
                address = Address(given["relay_host"], given["relay_port"])
                server = await relays.start(
                    address, given["relay_ca"], given["relay_identity"], socket
                )
                stack.callback(server.close)
            await stopping.wait()

    asyncio.run(run())


@click.command()
@click.option("--socket")
@relay_options
def relay(socket: str, **given: Any) -> None:
    serve(socket, given)
