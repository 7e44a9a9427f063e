"""The streams of exec and cp by path. kubectl takes one that is cut short for complete."""

import asyncio
import socket
import ssl
from contextlib import closing, contextmanager, suppress

import h11
import uvloop

from hangar._gateway import shared_port
from hangar._gateway.forwarder import Forwarder
from hangar._gateway.paths import relay
from hangar._gateway.paths.streams import Peer
from hangar._gateway.routes import Keys, Tenant
from hangar._pki.certificates import Authority, Identity
from hangar._support import tls
from hangar._support.address import Address
from hangar._support.files import memory_file
from hangar._workload import Route

CA = Authority.create("ca")
PAIR = CA.issue(Identity("server", hosts=frozenset(["localhost"])))
UPGRADE = b"Connection: Upgrade\r\nUpgrade: SPDY/3.1\r\n\r\n"
REQUEST = b"GET /clusters/default:a/exec HTTP/1.1\r\nHost: x\r\nAuthorization: x\r\n" + UPGRADE
SWITCHED = b"HTTP/1.1 101 Switching Protocols\r\n" + UPGRADE


def send_and_close(listener, size):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    with memory_file(PAIR.certificate + PAIR.key) as path:
        context.load_cert_chain(path)
    with context.wrap_socket(listener.accept()[0], server_side=True) as connection:
        connection.recv(2**16)
        connection.sendall(SWITCHED + b"x" * size)
        connection.setblocking(False)
        with suppress(ssl.SSLWantReadError):  # Like Go, it waits for no answer to close_notify.
            connection.unwrap()


@contextmanager
def small_buffers(listener):
    """So that the bytes wait in the gateway, and not in the kernel."""
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 4096)
    with closing(socket.socket()) as raw:
        raw.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        raw.settimeout(30)
        raw.connect(listener.getsockname())
        yield raw


async def let_others_run():
    for _ in range(100):
        await asyncio.sleep(0)


async def stream(size):
    """How many bytes reach a client that begins to read once the server has closed."""
    loop, forwarder = asyncio.get_running_loop(), Forwarder()
    gateway = shared_port.SharedPort(Keys(PAIR.certificate, PAIR.key, PAIR.key))
    route = Route("default/a", CA.pair.certificate.decode())
    gateway.tenants[route.key] = Tenant(route, forwarder)
    context = tls.client_context(CA.pair.certificate)
    port = socket.create_server(("127.0.0.1", 0))
    with socket.create_server(("127.0.0.1", 0)) as backend, small_buffers(port) as raw:
        forwarder.update([Address(*backend.getsockname())], hold=False)
        async with await loop.create_server(gateway.accept, sock=port):
            with await asyncio.to_thread(
                context.wrap_socket, raw, server_hostname="localhost"
            ) as client:
                client.sendall(REQUEST)
                await asyncio.to_thread(send_and_close, backend, size)
                await let_others_run()
                received = await asyncio.to_thread(client.makefile("rb").read)
    return len(received.partition(b"\r\n\r\n")[2])


def test_a_slow_client_gets_all_that_the_server_has_sent():
    sizes = list(range(20_000, 700_000, 40_000))
    assert [uvloop.run(stream(size)) for size in sizes] == sizes


class Script:
    """One end of a connection."""

    def __init__(self, *incoming):
        self.incoming, self.written, self.is_closed = asyncio.Queue(), b"", False
        self.arrive(*incoming)

    def arrive(self, *chunks):
        for chunk in chunks:
            self.incoming.put_nowait(chunk)

    async def read(self):
        return await self.incoming.get()

    async def write(self, data):
        if self.is_closed:
            raise ConnectionResetError
        self.written += data


def test_a_ping_to_a_server_that_has_closed_does_not_cut_off_the_rest():
    async def scenario():
        client, server = Script(REQUEST), Script(SWITCHED)
        peers = Peer(h11.SERVER, client), Peer(h11.CLIENT, server)
        passing = asyncio.create_task(relay.exchange(*peers, await peers[0].receive(), b""))
        await let_others_run()
        server.is_closed = True
        client.arrive(b"ping")
        await let_others_run()
        server.arrive(b"the rest", b"")
        await passing
        return client.written

    assert uvloop.run(scenario()) == SWITCHED + b"the rest"
