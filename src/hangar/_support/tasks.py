import asyncio
from collections.abc import Awaitable, Coroutine, Iterable
from typing import Any


async def together(work: Iterable[Awaitable[object]]) -> None:
    """Like gather, but nothing is still running when an error comes out."""
    for outcome in await asyncio.gather(*work, return_exceptions=True):
        if isinstance(outcome, BaseException):
            raise outcome


async def until(end: Awaitable[object], work: Coroutine[Any, Any, None]) -> None:
    async with asyncio.TaskGroup() as group:
        working = group.create_task(work)
        await end
        working.cancel()
