import asyncio

import pytest

from hangar._kube import kubeconfig
from hangar._kube.client import Client
from hangar._kube.informer import Informer
from hangar._kube.objects import CONFIG_MAP
from hangar._kube.verbs import ApiError

from harness.names import KUBECONFIG_GENERATOR as KIND
from harness.names import PAUSE_ANNOTATION


class Behind(Informer):
    """Its first watch starts where the server's history no longer reaches."""

    listings = 0
    after_the_first = None

    async def _relist(self):
        version = await super()._relist()
        self.listings += 1
        if self.listings > 1:
            return version
        self.after_the_first()
        return "1"


def test_an_expired_watch_loses_no_deletion(hangar):
    # A custom kind's history begins only when the server gets to know it.
    hangar.hub.apply(KIND, KIND.new("brief", {"annotations": {PAUSE_ANNOTATION: ""}}))

    async def changes():
        async with Client(kubeconfig.load(hangar.hub_kubeconfig)) as client:
            informer, heard = Behind(client, KIND, dict), asyncio.Queue()
            informer.after_the_first = lambda: hangar.hub.delete(KIND, "brief")
            informer.listeners.append(lambda _, after: heard.put_nowait(bool(after)))
            running = asyncio.create_task(informer.run())
            present = [await asyncio.wait_for(heard.get(), 30) for _ in range(2)]
            running.cancel()
            return present, informer.listings

    assert asyncio.run(changes()) == ([True, False], 2)


class Deaf(Client):
    async def watch(self, *arguments, **query):
        async for change, resource in super().watch(*arguments, **query):
            if change != "MODIFIED":
                yield change, resource


def test_a_conflict_brings_a_change_that_the_watch_has_lost(hangar, monkeypatch):
    monkeypatch.setattr("hangar._kube.informer.LAG_SECONDS", 0)
    key = "default/lost"
    hangar.hub.create(CONFIG_MAP, CONFIG_MAP.new(key, {"labels": {"lost": ""}}))

    async def caught_up():
        async with Deaf(kubeconfig.load(hangar.hub_kubeconfig)) as client:
            informer, heard = Informer(client, CONFIG_MAP, dict, "lost"), asyncio.Queue()
            informer.listeners.append(lambda _, after: heard.put_nowait(after))
            running = asyncio.create_task(informer.run())
            stale = await heard.get()
            await client.patch(CONFIG_MAP, key, {"data": {"new": "yes"}})
            with pytest.raises(ApiError, match="has been modified"):
                await client.put(CONFIG_MAP, stale)
            current = await asyncio.wait_for(heard.get(), 30)
            running.cancel()
            return current["data"]

    assert asyncio.run(caught_up()) == {"new": "yes"}
    hangar.hub.delete(CONFIG_MAP, key)
