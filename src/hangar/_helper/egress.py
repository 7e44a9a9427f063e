"""Makes the API server's connections to kubelets, pods and Services, from inside a node.

So this machine needs no route to pods, and clusters can share ranges. Every node of a cluster
offers to do it. The one that holds the lock does, and another takes over when it dies.
"""

import fcntl
import os
import re
import socket
import socketserver
import ssl
import threading
from contextlib import suppress
from pathlib import Path
from typing import cast

from hangar._helper import metrics_api
from hangar._local_cluster import METRICS_HOST

_CONNECT = re.compile(rb"CONNECT \[?([^ \]]+)\]?:(\d{1,5}) HTTP/1\.[01]\r\n")
_DIAL_SECONDS = 10
_ESTABLISHED = b"HTTP/1.1 200 OK\r\n\r\n"


def _pump(source: socket.socket, target: socket.socket) -> None:
    try:
        while data := source.recv(2**16):
            target.sendall(data)
        target.shutdown(socket.SHUT_WR)
    except OSError:
        with suppress(OSError):
            target.shutdown(socket.SHUT_RDWR)


class _Tunnel(socketserver.StreamRequestHandler):
    def handle(self) -> None:
        request = _CONNECT.fullmatch(self.rfile.readline(1024))
        if not request:
            return None
        while self.rfile.readline(1024).strip():
            pass
        if request[1] == METRICS_HOST.encode():
            return self._serve_metrics(int(request[2]))
        try:
            far = socket.create_connection((request[1].decode(), int(request[2])), _DIAL_SECONDS)
        except (OSError, OverflowError, ValueError) as error:
            cause = getattr(error, "strerror", None) or "No answer"
            with suppress(OSError):
                self.connection.sendall(f"HTTP/1.1 502 {cause}\r\n\r\n".encode())
            return None
        return self._join(far)

    def _serve_metrics(self, port: int) -> None:
        with suppress(OSError):
            if address := metrics_api.state().get("address"):
                return self._join(socket.create_connection((address, port), 1))
        with suppress(OSError):
            self.connection.sendall(_ESTABLISHED)
            metrics_api.answer(self.connection, cast(_Server, self.server).tls, self.server)
        return None

    def _join(self, far: socket.socket) -> None:
        with far, suppress(OSError):
            far.settimeout(None)
            far.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            far.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            self.connection.sendall(_ESTABLISHED)
            back = threading.Thread(target=_pump, args=(far, self.connection))
            back.start()
            _pump(self.connection, far)
            back.join()


class _Server(socketserver.ThreadingUnixStreamServer):
    daemon_threads = True
    request_queue_size = 1024
    tls: ssl.SSLContext


def serve(name: str, tls: ssl.SSLContext) -> None:
    """On a socket in the working directory."""
    fcntl.flock(os.open(".", os.O_RDONLY), fcntl.LOCK_EX)
    Path(name).unlink(missing_ok=True)
    (server := _Server(name, _Tunnel)).tls = tls
    server.serve_forever(poll_interval=3600)
