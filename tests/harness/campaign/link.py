import asyncio
import threading
from contextlib import closing, contextmanager, suppress

from hangar._support import ports


class Link:
    """A way to a server on loopback that can be cut."""

    def __init__(self, port):
        self._far_port, self._port = port, ports.allocate([port])
        self.endpoint = f"127.0.0.1:{self._port}"
        self._writers = set()
        self._resets = self._stalls = 0
        self._ending = asyncio.Event()
        self._listening = threading.Event()
        self._thread = threading.Thread(target=lambda: asyncio.run(self._serve()))

    def __enter__(self):
        self._thread.start()
        assert self._listening.wait(10)
        return self

    def __exit__(self, *_):
        self._loop.call_soon_threadsafe(self._ending.set)
        self._thread.join()

    @contextmanager
    def reset(self):
        """Connections end, and new ones are closed."""
        self._resets += 1
        self._loop.call_soon_threadsafe(self._abort)
        yield
        self._resets -= 1

    @contextmanager
    def stalled(self):
        """Bytes arrive late, when their sender may have given up."""
        self._stalls += 1
        yield
        self._stalls -= 1

    def _abort(self):
        for writer in self._writers:
            writer.transport.abort()

    async def _serve(self):
        self._loop = asyncio.get_running_loop()
        with closing(await asyncio.start_server(self._forward, "127.0.0.1", self._port)):
            self._listening.set()
            await self._ending.wait()

    async def _forward(self, reader, writer):
        with closing(writer), suppress(OSError, asyncio.CancelledError):
            if not self._resets:
                far_reader, far_writer = await asyncio.open_connection("127.0.0.1", self._far_port)
                await asyncio.gather(
                    self._pump(reader, far_writer), self._pump(far_reader, writer)
                )

    async def _pump(self, reader, writer):
        self._writers.add(writer)
        with closing(writer), suppress(OSError):
            while data := await reader.read(2**16):
                while self._stalls:
                    await asyncio.sleep(0.05)
                writer.write(data)
                await writer.drain()
        self._writers.discard(writer)
