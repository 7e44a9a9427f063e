import asyncio

from hangar._support.limiter import Limiter


def test_slots_go_to_keys_in_the_order_in_which_they_ask():
    granted = []
    limiter = Limiter(2, on_grant=granted.append)
    assert list(map(limiter.try_acquire, "abcdea")) == [True, True, False, False, False, True]
    for key in "dab":
        limiter.release(key)
    assert granted == ["c", "e"] == list(limiter.holders)


def test_a_holder_that_is_stuck_or_cancelled_holds_up_no_other():
    async def hold(limiter, key, entered):
        async with limiter.slot(key):
            entered.put_nowait(key)
            await asyncio.Future()

    async def order():
        limiter, entered = Limiter(1, max_seconds=0.01), asyncio.Queue()
        tasks = [asyncio.create_task(hold(limiter, key, entered)) for key in "abc"]
        first = await entered.get()
        tasks[1].cancel()
        return first + await entered.get()

    assert asyncio.run(order()) == "ac"
