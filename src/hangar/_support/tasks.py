import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Sequence
from typing import Any, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


async def together(work: Iterable[Awaitable[object]]) -> None:
    """Like gather, but nothing is still running when an error comes out."""
    for outcome in await asyncio.gather(*work, return_exceptions=True):
        if isinstance(outcome, BaseException):
            raise outcome


async def mapped(
    work: Callable[[Item], Awaitable[Result]], items: Sequence[Item], at_once: int
) -> list[Result]:
    results: dict[int, Result] = {}
    waiting = enumerate(items)

    async def worker() -> None:
        for number, item in waiting:
            results[number] = await work(item)

    await together(worker() for _ in range(min(at_once, len(items))))
    return [results[number] for number in range(len(items))]


async def first_of(*tasks: asyncio.Task[Result]) -> Result:
    """The result of the first in the list that has ended, once any has. The others end too."""
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
    return next(task for task in tasks if task in done).result()


async def until_either_ends(*work: Coroutine[Any, Any, object]) -> None:
    await first_of(*map(asyncio.create_task, work))


async def until(end: Awaitable[object], work: Coroutine[Any, Any, None]) -> None:
    async with asyncio.TaskGroup() as group:
        working = group.create_task(work)
        await end
        working.cancel()
