"""The one way in which Hangar limits how much happens at once."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager


class Limiter:
    """Gives a limited number of slots to keys, in the order in which they ask.

    Use it wherever too many at once would slow all of them down. With `max_seconds`, a slot is
    taken back after so long, so that a holder that is stuck holds up no other.
    """

    def __init__(
        self,
        slots: float,
        max_seconds: float | None = None,
        on_grant: Callable[[str], None] = lambda key: None,
    ) -> None:
        self.holders: dict[str, asyncio.TimerHandle | None] = {}
        self._slots = slots
        self._max_seconds = max_seconds
        self._on_grant = on_grant
        self._waiting: dict[str, Callable[[], object]] = {}

    def try_acquire(self, key: str) -> bool:
        """Otherwise the key waits in line, and `on_grant` is called once it has a slot."""
        return self._ask(key, lambda: self._on_grant(key))

    @asynccontextmanager
    async def slot(self, key: str) -> AsyncIterator[None]:
        """Waits for a slot. No two tasks may use one key at once."""
        granted = asyncio.Event()
        try:
            if not self._ask(key, granted.set):
                await granted.wait()
            yield
        finally:
            self.release(key)

    def is_waiting(self, key: str) -> bool:
        return key in self._waiting

    def release(self, key: str) -> None:
        """Gives up the key's slot, or its place in line."""
        self._waiting.pop(key, None)
        if timer := self.holders.pop(key, None):
            timer.cancel()
        if self._waiting and len(self.holders) < self._slots:
            self._grant(following := next(iter(self._waiting)))
            self._waiting.pop(following)()

    def _ask(self, key: str, notify: Callable[[], object]) -> bool:
        if key not in self.holders and len(self.holders) < self._slots:
            self._grant(key)
        elif key not in self.holders:
            self._waiting[key] = notify
        return key in self.holders

    def _grant(self, key: str) -> None:
        self.holders[key] = None
        if self._max_seconds is not None:
            loop = asyncio.get_running_loop()
            self.holders[key] = loop.call_later(self._max_seconds, self.release, key)
