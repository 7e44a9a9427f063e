import asyncio
import itertools
import threading
import time

from aetcd import rpc

from hangar._storage.etcd.connection import Connection, Login
from hangar._storage.etcd.errors import EtcdError, EtcdUnreachable

from harness import eventually


class EtcdWriter:
    """Keeps writing to a cluster's endpoint. A write that fails is tried again at once."""

    def __init__(self, etcd, patience=10, pause=0.01):
        self.acknowledged = []
        self.errors = []
        self.last_member = {}
        """By Raft's term, the ID of the member that took its last write."""
        self._patience, self._pause = patience, pause
        self._etcd = etcd
        self._done = threading.Event()
        self._thread = threading.Thread(target=lambda: asyncio.run(self._write()))

    def __enter__(self):
        self._thread.start()
        self.wait_for_more()
        return self

    def __exit__(self, *_):
        try:
            self.wait_for_more()
        finally:
            self._done.set()
            self._thread.join()

    def wait_for_more(self):
        count = len(self.acknowledged)
        eventually(lambda: len(self.acknowledged) > count + 5)

    @property
    def longest_stall(self):
        return max(later - earlier for earlier, later in itertools.pairwise(self.acknowledged))

    def lost(self):
        stored = self._etcd.ctl("get", "--prefix", "--keys-only", "written/").split()
        return {f"written/{number}" for number in range(len(self.acknowledged))} - set(stored)

    def _connect(self):
        return Connection(self._etcd.endpoint, Login.of(self._etcd.client_files))

    async def _write(self):
        connection = self._connect()
        while not self._done.is_set():
            request = rpc.PutRequest(key=f"written/{len(self.acknowledged)}".encode())
            try:
                header = (await connection.call("kv.Put", request, self._patience)).header
                self.last_member[header.raft_term] = header.member_id
                self.acknowledged.append(time.monotonic())
            except (EtcdError, EtcdUnreachable) as error:
                self.errors.append(str(error))
                await connection.close()
                connection = self._connect()
            await asyncio.sleep(self._pause)
        await connection.close()
