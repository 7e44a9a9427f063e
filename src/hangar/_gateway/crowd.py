"""Who gets a place at the port for all tenants, so that no client can crowd out the others."""

import time
from collections import Counter
from collections.abc import Callable

MAX_STRANGERS = 1024
"""Connections that have not yet shown whose they are."""
MAX_CONNECTIONS = 16384
MAX_PER_SOURCE = 8192
MAX_PER_TENANT = 4096
MAX_PER_SOURCE_AND_TENANT = 3072
HANDSHAKES_PER_SECOND, HANDSHAKE_BURST = 200, 400
"""Of one source, for those that the gateway answers itself."""


class Place:
    """One connection's."""

    def __init__(self, crowd: "Crowd", source: str, evict: Callable[[], None]) -> None:
        self.source = source
        self.evict = evict
        self._crowd = crowd
        self._shares: tuple[object, ...] = ()

    def settle(self, tenant: str) -> bool:
        """Whether there is room for it with that tenant. If so, it is no stranger any more."""
        limits = {
            None: MAX_CONNECTIONS,
            ("source", self.source): MAX_PER_SOURCE,
            ("tenant", tenant): MAX_PER_TENANT,
            (self.source, tenant): MAX_PER_SOURCE_AND_TENANT,
        }
        counts = self._crowd.counts
        if any(counts[s] >= most and s not in self._shares for s, most in limits.items()):
            return False
        self.leave()
        self._shares = tuple(limits)
        counts.update(self._shares)
        return True

    def leave(self) -> None:
        crowd = self._crowd
        if self in (own := crowd.strangers.get(self.source, {})):
            del own[self]
            crowd.stranger_count -= 1
            if not own:
                del crowd.strangers[self.source]
        for share in self._shares:
            crowd.counts[share] -= 1
            if not crowd.counts[share]:
                del crowd.counts[share]
        self._shares = ()


class Crowd:
    def __init__(self) -> None:
        self.strangers: dict[str, dict[Place, None]] = {}
        """By source, the oldest first."""
        self.stranger_count = 0
        self.counts: Counter[object] = Counter()
        self._busy_until: dict[str, float] = {}

    def enter(self, source: str, evict: Callable[[], None]) -> Place:
        """A newcomer is never refused: behind one address, honest clients are the quick ones."""
        if self.stranger_count >= MAX_STRANGERS:
            most_numerous = max(self.strangers.values(), key=len)
            oldest = next(iter(most_numerous))
            oldest.leave()
            oldest.evict()
        self.strangers.setdefault(source, {})[place := Place(self, source, evict)] = None
        self.stranger_count += 1
        return place

    def may_shake_hands(self, source: str) -> bool:
        now = time.monotonic()
        if len(self._busy_until) > MAX_CONNECTIONS:
            self._busy_until = {s: t for s, t in self._busy_until.items() if t > now}
        until = max(self._busy_until.get(source, now), now) + 1 / HANDSHAKES_PER_SECOND
        if allowed := until - now <= HANDSHAKE_BURST / HANDSHAKES_PER_SECOND:
            self._busy_until[source] = until
        return allowed
