import asyncio
import os
import time

import pytest

from hangar._supervisor import starts
from hangar._supervisor.component import ComponentRunner
from hangar._supervisor.probe import Result
from hangar._supervisor.process import Process


class Answer:
    passed = False

    async def check(self):
        return Result(self.passed)

    def disconnect(self):
        pass


class Servers:
    """Real processes, which are ready when the test says so."""

    def __init__(self, directory):
        self.launched, self.answers, self.runners = asyncio.Queue(), {}, {}
        self._directory, self._starts = directory, starts.StartLimiter()

    def start(self, name, yields=False):
        def launch():
            self.launched.put_nowait(name)
            return Process.start(["sleep", "60"], os.environ, self._directory, log, time.time())

        log, self.answers[name] = self._directory / name, Answer()
        self.runners[name] = runner = ComponentRunner(
            name,
            log,
            launch=launch,
            readiness=self.answers[name],
            liveness=None,
            after=None,
            on_change=lambda: None,
            starts=self._starts,
        )
        runner.let_yield(yields)
        runner.start()

    async def next(self, count=1):
        names = [await asyncio.wait_for(self.launched.get(), 20) for _ in range(count)]
        assert self.launched.empty()
        return "".join(names)


@pytest.fixture
def play(tmp_path, monkeypatch):
    async def main(story):
        servers = Servers(tmp_path)
        try:
            await story(servers)
        finally:
            await asyncio.gather(*(runner.stop() for runner in servers.runners.values()))

    monkeypatch.setattr(starts, "AT_ONCE", 2)
    return lambda story: asyncio.run(main(story))


def test_the_next_starts_when_one_is_ready_or_stopped(play):
    async def story(servers):
        for name in "abcde":
            servers.start(name)
        assert await servers.next(2) == "ab"
        servers.answers["b"].passed = True
        assert await servers.next() == "c"
        await servers.runners["d"].stop()
        await servers.runners["a"].stop()
        assert await servers.next() == "e"

    play(story)


def test_nobody_waits_for_spares_or_for_those_that_keep_failing(play):
    async def story(servers):
        servers.start("a")
        assert await servers.next() == "a"
        servers.runners["a"].process.send(9)
        assert await servers.next() == "a"
        for name in "bc":
            servers.start(name, yields=True)
        for name in "de":
            servers.start(name)
        assert await servers.next(3) == "bde"

    play(story)


def test_one_that_never_gets_ready_loses_its_turn(play, monkeypatch):
    async def story(servers):
        for name in "abc":
            servers.start(name)
        assert await servers.next(3) == "abc"

    monkeypatch.setattr(starts, "MAX_SECONDS", 0.05)
    play(story)
