"""Who gets a slot at the port for all tenants, so that no client can push out the others."""

import time
from collections import Counter
from collections.abc import Callable

MAX_UNROUTED = 1024
"""Connections that have not yet shown whose they are."""
MAX_CONNECTIONS = 16384
MAX_PER_SOURCE = 8192
MAX_PER_TENANT = 4096
MAX_PER_SOURCE_AND_TENANT = 3072
HANDSHAKES_PER_SECOND, HANDSHAKE_BURST = 200, 400
"""Of one source, for those that the gateway answers itself."""


class Slot:
    """One connection's."""

    def __init__(
        self, limiter: "ConnectionLimiter", source: str, evict: Callable[[], None]
    ) -> None:
        self.source = source
        self.evict = evict
        self._limiter = limiter
        self._shares: tuple[object, ...] = ()

    def settle(self, tenant: str) -> bool:
        """Whether there is room for it with that tenant. If so, it counts as routed."""
        limits = {
            None: MAX_CONNECTIONS,
            ("source", self.source): MAX_PER_SOURCE,
            ("tenant", tenant): MAX_PER_TENANT,
            (self.source, tenant): MAX_PER_SOURCE_AND_TENANT,
        }
        counts = self._limiter.counts
        if any(counts[s] >= most and s not in self._shares for s, most in limits.items()):
            return False
        self.leave()
        self._shares = tuple(limits)
        counts.update(self._shares)
        return True

    def leave(self) -> None:
        limiter = self._limiter
        if self in (own := limiter.unrouted.get(self.source, {})):
            del own[self]
            limiter.unrouted_count -= 1
            if not own:
                del limiter.unrouted[self.source]
        for share in self._shares:
            limiter.counts[share] -= 1
            if not limiter.counts[share]:
                del limiter.counts[share]
        self._shares = ()


class ConnectionLimiter:
    def __init__(self) -> None:
        self.unrouted: dict[str, dict[Slot, None]] = {}
        """By source, the oldest first."""
        self.unrouted_count = 0
        self.counts: Counter[object] = Counter()
        self._busy_until: dict[str, float] = {}

    def enter(self, source: str, evict: Callable[[], None]) -> Slot:
        """A newcomer is never refused: behind one address, honest clients are the quick ones."""
        if self.unrouted_count >= MAX_UNROUTED:
            most_numerous = max(self.unrouted.values(), key=len)
            oldest = next(iter(most_numerous))
            oldest.leave()
            oldest.evict()
        self.unrouted.setdefault(source, {})[slot := Slot(self, source, evict)] = None
        self.unrouted_count += 1
        return slot

    def may_shake_hands(self, source: str) -> bool:
        now = time.monotonic()
        if len(self._busy_until) > MAX_CONNECTIONS:
            self._busy_until = {s: t for s, t in self._busy_until.items() if t > now}
        until = max(self._busy_until.get(source, now), now) + 1 / HANDSHAKES_PER_SECOND
        if allowed := until - now <= HANDSHAKE_BURST / HANDSHAKES_PER_SECOND:
            self._busy_until[source] = until
        return allowed
