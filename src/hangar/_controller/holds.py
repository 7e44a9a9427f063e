"""One operation at a time reads all of a tenant's data, or erases it."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from weakref import WeakValueDictionary


class Holds:
    def __init__(self) -> None:
        self.holders: dict[str, str] = {}
        """What to call the operation that has each tenant."""
        self.taken: Counter[str] = Counter()
        """How often each has been held."""
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    @asynccontextmanager
    async def take(self, key: str, holder: str) -> AsyncIterator[None]:
        async with self._locks.setdefault(key, asyncio.Lock()):
            self.holders[key] = holder
            self.taken[key] += 1
            try:
                yield
            finally:
                del self.holders[key]
