"""Answers the API server's calls to the Metrics API while no metrics-server does.

Without it, discovery would fail, and no namespace could finish being deleted.
"""

import json
import socket
import ssl
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from typing import Any

from hangar._local_cluster import METRICS_FILE
from hangar._support.files import memory_file

WANTED = "metrics-wanted"
"""Beside the egress socket, once somebody has asked for an object."""
_VERSION = "metrics.k8s.io/v1beta1"
_RETRY_SECONDS = 5
"""Kubernetes' clients try ten times, which is long enough for metrics-server to start."""
_DISCOVERY = {
    "kind": "APIResourceList",
    "apiVersion": "v1",
    "groupVersion": _VERSION,
    "resources": [
        {
            "name": name,
            "singularName": "",
            "namespaced": name == "pods",
            "kind": kind,
            "verbs": ["get", "list"],
        }
        for name, kind in (("nodes", "NodeMetrics"), ("pods", "PodMetrics"))
    ],
}


def state() -> dict[str, str]:
    with suppress(FileNotFoundError):
        return dict(json.loads(Path(METRICS_FILE).read_bytes()))
    return {}


def tls_with(certificate_and_key: bytes) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    with memory_file(certificate_and_key) as path:
        context.load_cert_chain(path)
    return context


class _Handler(BaseHTTPRequestHandler):
    """It speaks HTTP/1.0, so that the next request has a new chance to meet metrics-server."""

    timeout = 30

    def do_GET(self) -> None:
        path = self.path.partition("?")[0].rstrip("/")
        if path == f"/apis/{_VERSION}":
            return self._answer(200, _DISCOVERY)
        if not path.startswith(f"/apis/{_VERSION}/"):
            return self._refuse(404, "NotFound", "It serves only the Metrics API.")
        Path(WANTED).touch()
        return self._refuse(503, "ServiceUnavailable", state().get("message", ""))

    def _refuse(self, code: int, reason: str, message: str) -> None:
        status = {"kind": "Status", "apiVersion": "v1", "status": "Failure", "code": code}
        self._answer(code, status | {"reason": reason, "message": message})

    def _answer(self, code: int, content: object) -> None:
        body = json.dumps(content).encode()
        self.send_response_only(code)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        if code == 503:
            self.send_header("Retry-After", str(_RETRY_SECONDS))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *arguments: Any) -> None:
        return


def answer(connection: socket.socket, tls: ssl.SSLContext, server: Any) -> None:
    with suppress(OSError), tls.wrap_socket(connection.dup(), server_side=True) as secured:
        _Handler(secured, ("", 0), server)
