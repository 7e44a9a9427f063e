from hangar._gateway import crowd
from hangar._gateway.crowd import Crowd


def test_the_source_with_the_most_strangers_loses_its_oldest():
    room, evicted = Crowd(), []
    room.enter("quiet", lambda: evicted.append("quiet"))
    for number in range(crowd.MAX_STRANGERS + 1):
        room.enter("loud", lambda number=number: evicted.append(number))
    assert evicted == [0, 1] and room.stranger_count == crowd.MAX_STRANGERS


def test_one_source_cannot_fill_a_tenant_nor_one_tenant_the_gateway():
    room = Crowd()

    def fill(source, tenant):
        places = []
        while (place := room.enter(source, None)).settle(tenant):
            places.append(place)
        place.leave()
        return places

    first, second = fill("x", "a"), fill("y", "a")
    assert len(first) == crowd.MAX_PER_SOURCE_AND_TENANT
    assert len(first + second) == crowd.MAX_PER_TENANT and first[0].settle("a")
    others = [place for tenant in "bcd" for place in fill("x", tenant)]
    assert len(first + others) == crowd.MAX_PER_SOURCE and room.enter("z", None).settle("b")
    for place in first + second + others:
        place.leave()
    assert set(room.counts.values()) == {1} and not room.strangers


def test_handshakes_are_rationed_by_source(monkeypatch):
    room, now = Crowd(), [100.0]
    monkeypatch.setattr(crowd.time, "monotonic", lambda: now[0])

    def allowed():
        return sum(room.may_shake_hands("loud") for _ in range(1000))

    assert abs(allowed() - crowd.HANDSHAKE_BURST) <= 1 and room.may_shake_hands("quiet")
    now[0] += 1
    assert abs(allowed() - crowd.HANDSHAKES_PER_SECOND) <= 1
