import asyncio

import uvloop

from hangar._controller import queue
from hangar._controller.queue import BUSY_AT_ONCE, WorkQueue


def test_a_crowd_takes_turns_and_a_key_that_waits_is_run_once():
    async def main():
        running, crowds, done = set(), [], asyncio.Queue()

        async def reconcile(key):
            running.add(key)
            await asyncio.sleep(0)
            crowds.append(len(running))
            running.remove(key)
            if key == "99":
                work.add("last")
            work.add("99") if key == "0" else done.put_nowait(key)

        work = WorkQueue("test", reconcile)
        for number in range(100):
            work.add(str(number))
        task = asyncio.create_task(work.run())
        while await done.get() != "last":
            pass
        task.cancel()
        return crowds

    crowds = asyncio.run(main())
    assert (max(crowds), len(crowds)) == (BUSY_AT_ONCE, 101)


def test_passes_that_hang_hold_up_no_other(monkeypatch):
    monkeypatch.setattr(queue, "SLOW_SECONDS", 0.01)

    async def main():
        begun = asyncio.Queue()

        async def reconcile(key):
            begun.put_nowait(key)
            await asyncio.Future()

        work = WorkQueue("test", reconcile)
        for key in keys:
            work.add(key)
        task = asyncio.create_task(work.run())
        async with asyncio.timeout(30):
            order = [await begun.get() for _ in keys]
        task.cancel()
        return order

    keys = list(map(str, range(3 * BUSY_AT_ONCE)))
    assert asyncio.run(main()) == keys


def test_a_delay_of_under_a_millisecond_can_be_followed_by_another():
    async def scenario():
        async def reconcile(key):
            done.set()

        done, queue = asyncio.Event(), WorkQueue("test", reconcile)
        running = asyncio.create_task(queue.run())
        queue.add("a", 0.0001)
        queue.add("a", 3600)
        await done.wait()
        running.cancel()
        return done.is_set()

    assert uvloop.run(scenario())
