from hangar._gateway import limits
from hangar._gateway.limits import ConnectionLimiter


def test_the_source_with_the_most_unrouted_connections_loses_its_oldest():
    limiter, evicted = ConnectionLimiter(), []
    limiter.enter("quiet", lambda: evicted.append("quiet"))
    for number in range(limits.MAX_UNROUTED + 1):
        limiter.enter("loud", lambda number=number: evicted.append(number))
    assert evicted == [0, 1] and limiter.unrouted_count == limits.MAX_UNROUTED


def test_one_source_cannot_fill_a_tenant_nor_one_tenant_the_gateway():
    limiter = ConnectionLimiter()

    def fill(source, tenant):
        slots = []
        while (slot := limiter.enter(source, None)).settle(tenant):
            slots.append(slot)
        slot.leave()
        return slots

    first, second = fill("x", "a"), fill("y", "a")
    assert len(first) == limits.MAX_PER_SOURCE_AND_TENANT
    assert len(first + second) == limits.MAX_PER_TENANT and first[0].settle("a")
    others = [slot for tenant in "bcd" for slot in fill("x", tenant)]
    assert len(first + others) == limits.MAX_PER_SOURCE and limiter.enter("z", None).settle("b")
    for slot in first + second + others:
        slot.leave()
    assert set(limiter.counts.values()) == {1} and not limiter.unrouted


def test_handshakes_are_rationed_by_source(monkeypatch):
    limiter, now = ConnectionLimiter(), [100.0]
    monkeypatch.setattr(limits.time, "monotonic", lambda: now[0])

    def allowed():
        return sum(limiter.may_shake_hands("loud") for _ in range(1000))

    assert abs(allowed() - limits.HANDSHAKE_BURST) <= 1 and limiter.may_shake_hands("quiet")
    now[0] += 1
    assert abs(allowed() - limits.HANDSHAKES_PER_SECOND) <= 1
