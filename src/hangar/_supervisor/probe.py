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


class Prober:
    def __init__(self, probe: Probe, port: int, files: Mapping[str, bytes]) -> None:
        self._probe = probe
        self._port = port
        self._files = files
        self._tls: ssl.SSLContext | None = None

    async def check(self) -> Result:
        probe = self._probe
        try:
            self._tls = self._tls or tls.client_context(
                *(self._files[n] for n in (probe.ca, probe.client_certificate, probe.client_key))
            )
            async with asyncio.timeout(TIMEOUT_SECONDS):
                reader, writer = await asyncio.open_connection(LOOPBACK, self._port, ssl=self._tls)
                try:
                    writer.write(f"GET {probe.path} HTTP/1.0\r\n\r\n".encode())
                    answer = (await reader.read()).decode(errors="replace")
                finally:
                    writer.transport.abort()
        except ssl.SSLCertVerificationError as error:
            return Result(False, f"certificate, {error.verify_message}")
        except OSError:
            return Result(False)
        if re.match(r"HTTP/1\.[01] 200", answer):
            return Result(True)
        # Start-up hooks always fail for a while, and say nothing.
        failing = re.findall(r"^\[-\](etcd\S*|kms\S*)", answer, re.MULTILINE)
        return Result(False, ", ".join(failing) or None)
