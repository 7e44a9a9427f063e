import asyncio
import re
import ssl
from collections.abc import Mapping
from typing import NamedTuple

from hangar._support import tls
from hangar._support.address import LOOPBACK
from hangar._workload import Probe

TIMEOUT_SECONDS = 5


class Result(NamedTuple):
    passed: bool
    failing_checks: str | None = None
    answered: bool = False


class Prober:
    """Keeps its connection: handshakes would slow down the start that it is waiting for."""

    def __init__(self, probe: Probe, port: int, files: Mapping[str, bytes]) -> None:
        self._probe = probe
        self._port = port
        self._files = files
        self._tls: ssl.SSLContext | None = None
        self._streams: tuple[asyncio.StreamReader, asyncio.StreamWriter] | None = None

    def disconnect(self) -> None:
        if self._streams:
            self._streams[1].transport.abort()
        self._streams = None

    async def check(self) -> Result:
        try:
            async with asyncio.timeout(TIMEOUT_SECONDS):
                head, body = await self._ask()
        except ssl.SSLCertVerificationError as error:
            return Result(False, f"certificate, {error.verify_message}")
        except (OSError, EOFError, asyncio.LimitOverrunError):
            self.disconnect()
            return Result(False)
        if re.match(r"HTTP/1\.[01] 200", head):
            return Result(True, answered=True)
        # Start-up hooks always fail for a while, and say nothing.
        failing = re.findall(r"^\[-\](etcd\S*|kms\S*)", body, re.MULTILINE)
        return Result(False, ", ".join(failing) or None, answered=True)

    async def _ask(self) -> tuple[str, str]:
        probe = self._probe
        if not self._streams or self._streams[0].at_eof():
            self.disconnect()
            if probe.ca and not self._tls:
                names = probe.ca, probe.client_certificate, probe.client_key
                self._tls = tls.client_context(*(self._files[name] for name in names))
            self._streams = await asyncio.open_connection(LOOPBACK, self._port, ssl=self._tls)
        reader, writer = self._streams
        writer.write(f"GET {probe.path} HTTP/1.1\r\nHost: {LOOPBACK}\r\n\r\n".encode())
        head = (await reader.readuntil(b"\r\n\r\n")).decode(errors="replace")
        if length := re.search(r"^content-length: *(\d+)", head, re.IGNORECASE | re.MULTILINE):
            body = await reader.readexactly(int(length[1]))
        else:
            body = await reader.readuntil(b"\r\n0\r\n\r\n")
        return head, body.decode(errors="replace")
