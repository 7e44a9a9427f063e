import asyncio

from hangar._api.names import KUBECONFIG_GENERATOR as KIND
from hangar._api.names import PAUSE_ANNOTATION
from hangar._kube import kubeconfig
from hangar._kube.client import Client
from hangar._kube.informer import Informer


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
            informer, heard = Behind(client, KIND), asyncio.Queue()
            informer.after_the_first = lambda: hangar.hub.delete(KIND, "brief")
            informer.listeners.append(lambda _, after: heard.put_nowait(bool(after)))
            running = asyncio.create_task(informer.run())
            present = [await asyncio.wait_for(heard.get(), 30) for _ in range(2)]
            running.cancel()
            return present, informer.listings

    assert asyncio.run(changes()) == ([True, False], 2)
