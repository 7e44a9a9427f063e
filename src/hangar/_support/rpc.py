"""JSON-lines calls over a Unix socket in the home, one call per connection."""

import asyncio
import inspect
import json
from collections.abc import AsyncGenerator, Callable, Mapping
from contextlib import aclosing
from pathlib import Path
from typing import Any

from hangar._support.errors import HangarError, NotReady
from hangar._support.sockets import result_of, short_path
from hangar._support.tasks import until_either_ends

_MAX_LINE = 64 * 2**20
_servers: dict[Path, asyncio.AbstractServer] = {}
"""uvloop closes one that nobody holds, whenever the garbage collector next runs."""


async def serve(path: Path, methods: Mapping[str, Callable[..., Any]]) -> asyncio.AbstractServer:
    """Answer with what a coroutine returns, or with each item that an async generator yields.

    A generator is closed as soon as its caller leaves.
    """

    async def answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        async def send(**reply: object) -> None:
            writer.write(json.dumps(reply).encode() + b"\n")
            await writer.drain()

        async def send_all(results: AsyncGenerator[Any, Any]) -> None:
            async with aclosing(results):
                async for result in results:
                    await send(result=result)

        try:
            method, arguments = json.loads(await reader.readuntil())
            try:
                outcome = methods[method](**arguments)
                if inspect.isasyncgen(outcome):
                    await until_either_ends(reader.read(), send_all(outcome))
                else:
                    await send(result=await outcome)
            except NotReady as error:
                await send(error=str(error), reason=error.reason)
            except (HangarError, OSError) as error:
                await send(error=str(error))
        except (ConnectionError, RuntimeError, asyncio.IncompleteReadError):
            pass  # The caller left.
        except asyncio.CancelledError:
            pass  # We are leaving, and Python 3.11 logs a cancelled handler as an error.
        finally:
            writer.close()

    path.unlink(missing_ok=True)
    with short_path(path) as name:
        _servers[path] = await asyncio.start_unix_server(
            answer, name, limit=_MAX_LINE, backlog=4096
        )
    return _servers[path]


async def stream(path: Path, method: str, **arguments: object) -> AsyncGenerator[Any, None]:
    """The results of one call. Raises OSError when the other process is or goes away."""
    with short_path(path) as name:
        reader, writer = await asyncio.open_unix_connection(name, limit=_MAX_LINE)
    try:
        writer.write(json.dumps([method, arguments]).encode() + b"\n")
        while True:
            yield result_of(await reader.readline())
    finally:
        writer.close()


async def call(path: Path, method: str, **arguments: object) -> Any:
    async with asyncio.timeout(10), aclosing(stream(path, method, **arguments)) as results:
        return await anext(results)
