import asyncio
import gc
import os
from collections import Counter

import uvloop

from hangar._gateway.forwarder import Forwarder
from hangar._support import ports, rpc
from hangar._support.address import Address


def address_of(server):
    return Address(*server.sockets[0].getsockname())


async def backend(name):
    """Echoes, and signs off with its name once the client has finished."""

    async def serve(reader, writer):
        while chunk := await reader.read(2**16):
            writer.write(chunk)
            await writer.drain()
        writer.write(name)
        writer.close()

    return address_of(await asyncio.start_server(serve, "127.0.0.1", 0))


async def front(forwarder):
    loop = asyncio.get_running_loop()
    return address_of(await loop.create_server(forwarder.accept, "127.0.0.1", 0))


async def exchange(address, payload=b"."):
    reader, writer = await asyncio.open_connection(*address)
    writer.write(payload)
    writer.write_eof()
    try:
        return await reader.read()
    except ConnectionResetError:
        return b""
    finally:
        writer.close()


def test_it_balances_and_passes_over_a_dead_backend():
    async def scenario():
        forwarder = Forwarder()
        dead = Address("127.0.0.1", ports.allocate(()))
        forwarder.update([await backend(b"a"), dead, await backend(b"b")], hold=False)
        address = await front(forwarder)
        return Counter([await exchange(address) for _ in range(30)])

    answers = uvloop.run(scenario())
    assert set(answers) == {b".a", b".b"} and min(answers.values()) >= 10


def test_a_large_stream_arrives_whole():
    async def scenario(payload):
        forwarder = Forwarder()
        forwarder.update([await backend(b"a")], hold=False)
        return await exchange(await front(forwarder), payload)

    payload = os.urandom(20 * 2**20)
    assert uvloop.run(scenario(payload)) == payload + b"a"


def test_a_connection_waits_only_for_a_backend_that_is_expected():
    async def scenario():
        forwarder = Forwarder()
        address, late = await front(forwarder), await backend(b"late")
        refused = await exchange(address)
        forwarder.update([], hold=True)
        held = asyncio.create_task(exchange(address))
        while not forwarder._held:
            await asyncio.sleep(0)
        forwarder.update([late], hold=True)
        return refused, await held

    assert uvloop.run(scenario()) == (b"", b".late")


def test_the_gateways_socket_outlives_a_garbage_collection(tmp_path):
    async def ping():
        return "pong"

    async def scenario():
        await rpc.serve(tmp_path / "socket", {"ping": ping})
        gc.collect()
        return await rpc.call(tmp_path / "socket", "ping")

    assert uvloop.run(scenario()) == "pong"


def test_a_client_that_its_server_has_left_counts_no_longer():
    async def scenario():
        async def hang_up(reader, writer):
            await reader.read(1)
            writer.close()

        used = asyncio.Event()
        forwarder = Forwarder(used.set)
        forwarder.update([address_of(await asyncio.start_server(hang_up, "127.0.0.1", 0))], False)
        _, writer = await asyncio.open_connection(*await front(forwarder))
        writer.write(b"\x16")
        async with asyncio.timeout(10):
            await used.wait()
            while forwarder.clients:
                await asyncio.sleep(0)
        return writer.is_closing()

    assert uvloop.run(scenario()) is False
