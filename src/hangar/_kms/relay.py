"""Lets the manager call a plugin, which itself listens only on a socket beside its API server."""

import asyncio
import ssl
from contextlib import closing, suppress
from functools import partial
from pathlib import Path

from hangar._support.address import Address


async def _pour(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with closing(writer), suppress(OSError):
        while data := await reader.read(2**16):
            writer.write(data)
            await writer.drain()


async def _join(socket: str, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with closing(writer), suppress(OSError, asyncio.CancelledError):
        far_reader, far_writer = await asyncio.open_unix_connection(socket)
        await asyncio.gather(_pour(reader, far_writer), _pour(far_reader, writer))


async def start(address: Address, ca: Path, identity: Path, socket: str) -> asyncio.Server:
    """Only for callers with a certificate from `ca`."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.verify_mode = ssl.CERT_REQUIRED
    context.load_verify_locations(ca)
    context.load_cert_chain(identity)
    context.set_alpn_protocols(["h2"])
    host = None if address.host == "0.0.0.0" else address.host  # Both IP families.
    return await asyncio.start_server(partial(_join, socket), host, address.port, ssl=context)
