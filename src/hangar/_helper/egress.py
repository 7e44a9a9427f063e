"""Makes the API server's connections to kubelets, pods and Services, from inside a node.

So this machine needs no route to pods, and clusters can share ranges. Every node of a cluster
offers to do it. The one that holds the lock does, and another takes over when it dies.
"""

import fcntl
import os
import re
import socket
import socketserver
import threading
from contextlib import suppress
from pathlib import Path

_CONNECT = re.compile(rb"CONNECT \[?([^ \]]+)\]?:(\d{1,5}) HTTP/1\.[01]\r\n")
_DIAL_SECONDS = 10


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
            return
        while self.rfile.readline(1024).strip():
            pass
        try:
            far = socket.create_connection((request[1].decode(), int(request[2])), _DIAL_SECONDS)
        except (OSError, OverflowError, ValueError) as error:
            cause = getattr(error, "strerror", None) or "No answer"
            with suppress(OSError):
                self.connection.sendall(f"HTTP/1.1 502 {cause}\r\n\r\n".encode())
            return
        with far, suppress(OSError):
            far.settimeout(None)
            far.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            far.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            self.connection.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            back = threading.Thread(target=_pump, args=(far, self.connection))
            back.start()
            _pump(self.connection, far)
            back.join()


class _Server(socketserver.ThreadingUnixStreamServer):
    daemon_threads = True
    request_queue_size = 1024


def serve(directory: int, name: str, user: int, group: int) -> None:
    """`directory` is the host's, and the user's."""
    os.fchdir(directory)
    os.setgroups([])
    os.setgid(group)
    os.setuid(user)
    fcntl.flock(os.open(".", os.O_RDONLY), fcntl.LOCK_EX)
    Path(name).unlink(missing_ok=True)
    _Server(name, _Tunnel).serve_forever(poll_interval=3600)
