import asyncio
from collections.abc import Awaitable, Iterable


async def together(work: Iterable[Awaitable[object]]) -> None:
    """Like gather, but nothing is still running when an error comes out."""
    for outcome in await asyncio.gather(*work, return_exceptions=True):
        if isinstance(outcome, BaseException):
            raise outcome
