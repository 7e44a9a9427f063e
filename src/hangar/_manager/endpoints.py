"""The manager's health endpoints and metrics."""

import ssl
from collections import Counter
from collections.abc import Callable, Iterator

import prometheus_client
from aiohttp import web
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from hangar._api import names
from hangar._controllers.context import Context
from hangar._kube.objects import dig, is_true
from hangar._support.address import Address
from hangar._support.errors import HangarError
from hangar._support.home import Home


class Inventory(Collector):
    """Counts from the caches when asked, so that passes pay nothing for it."""

    def __init__(self, context: Context) -> None:
        self._context = context

    def collect(self) -> Iterator[GaugeMetricFamily]:
        phases = Counter(
            dig(tenant, "status.kubernetesResources.version.status", "Provisioning")
            for tenant in self._context.tenants.objects.values()
        )
        tenants = GaugeMetricFamily("hangar_tenants", "Tenants by phase.", labels=["phase"])
        for phase, count in phases.items():
            tenants.add_metric([phase], count)
        yield tenants
        for condition in (names.READY, names.ISOLATED):
            gauge = GaugeMetricFamily(
                f"hangar_datastore_{condition.lower()}",
                f"1 if the DataStore is {condition}.",
                labels=["datastore"],
            )
            for name, datastore in self._context.datastores.objects.items():
                gauge.add_metric([name], is_true(datastore, condition))
            yield gauge


async def serve(home: Home, address: Address, is_ready: Callable[[], bool]) -> web.BaseRunner:
    async def answer(request: web.BaseRequest) -> web.Response:
        match request.path:
            case "/healthz":
                return web.Response(text="ok\n")
            case "/readyz" if is_ready():
                return web.Response(text="ok\n")
            case "/readyz":
                return web.Response(status=503, text="waiting for the hub or the supervisor\n")
            case "/metrics":
                return web.Response(
                    body=prometheus_client.generate_latest(),
                    headers={"Content-Type": "text/plain; version=0.0.4; charset=utf-8"},
                )
        return web.Response(status=404, text="try /healthz, /readyz or /metrics\n")

    pki = home.pki / "hub"
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(pki / "server.crt", pki / "server.key")
    tls.load_verify_locations(pki / "ca.crt")
    tls.verify_mode = ssl.CERT_REQUIRED
    runner = web.ServerRunner(web.Server(answer, access_log=None), shutdown_timeout=0.1)
    await runner.setup()
    try:
        await web.TCPSite(runner, *address, ssl_context=tls).start()
    except OSError as error:
        raise HangarError(f"The manager cannot listen on {address}. Free the port.") from error
    return runner
