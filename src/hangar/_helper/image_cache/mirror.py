"""The registry mirror on a node's loopback.

Whatever goes wrong, it answers 404. containerd then asks the registry itself, with any password.
"""

import os
import re
import socketserver
import sys
import urllib.error
from functools import partial
from http.client import HTTPException
from http.server import BaseHTTPRequestHandler
from typing import Any
from urllib.parse import unquote

from hangar._helper.image_cache import registry, store
from hangar._local_cluster import IMAGE_CACHE_PORT

_DIGEST = "sha256:[0-9a-f]{64}"
_TARGET = re.compile(
    rf"/v2/(?P<repository>[-._a-z0-9/]+)/(?:blobs/(?P<blob>{_DIGEST})"
    rf"|manifests/(?P<manifest>{_DIGEST}|\w[-.\w]*))\?ns=(?P<registry>[-.a-z0-9]+(?::\d+)?)",
    re.ASCII,
)
_MAX_MANIFEST_BYTES = 4 * 2**20
_FAILURES = (OSError, HTTPException, KeyError, ValueError)


class _Handler(BaseHTTPRequestHandler):
    timeout = 120

    def do_GET(self) -> None:
        self._has_answered = False
        try:
            if not (target := _TARGET.fullmatch(unquote(self.path))):
                raise ValueError("it is no manifest or blob")
            self._image = f"{target['registry']}/{target['repository']}"
            self._ask = partial(
                registry.request,
                registry=target["registry"],
                repository=target["repository"],
                accept=", ".join(self.headers.get_all("Accept", ["*/*"])),
            )
            if target["blob"]:
                self._serve_blob(target["blob"])
            else:
                self._serve_manifest(target["manifest"])
        except _FAILURES as error:
            print(f"The image cache passes on {self.path!r}: {error!r}", file=sys.stderr)
            if not self._has_answered:
                self._begin(404, {"Content-Length": "0"})

    def do_HEAD(self) -> None:
        self.do_GET()

    def log_message(self, format: str, *arguments: Any) -> None:
        return

    def _begin(self, code: int, headers: dict[str, str]) -> None:
        self._has_answered = True
        self.send_response_only(code)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def _serve_stored(self, digest: str, media_type: str) -> None:
        with store.blob(digest).open("rb") as file:
            os.utime(file.fileno())
            size = os.fstat(file.fileno()).st_size
            described = {"Content-Type": media_type, "Docker-Content-Digest": digest}
            self._begin(200, described | {"Content-Length": str(size)})
            if self.command == "GET":
                self.connection.sendfile(file)

    def _serve_blob(self, digest: str) -> None:
        with store.downloading(digest):
            if self.command == "GET" and not store.blob(digest).exists():
                with self._ask("GET", path=f"blobs/{digest}") as response:
                    size = response.length
                    self._begin(200, {} if size is None else {"Content-Length": str(size)})
                    for chunk in store.keep(digest, iter(partial(response.read1, 2**20), b"")):
                        self.wfile.write(chunk)
                return
        self._serve_stored(digest, "application/octet-stream")

    def _serve_manifest(self, reference: str) -> None:
        is_tag = not re.fullmatch(_DIGEST, reference)
        digest = self._resolve(reference) if is_tag else reference
        if not (digest and store.noted(digest) and store.blob(digest).exists()):
            with self._ask("GET", path=f"manifests/{digest or reference}") as response:
                content = response.read(_MAX_MANIFEST_BYTES)
            digest = digest or store.digest_of(content)
            with store.downloading(digest):
                list(store.keep(digest, [content]))
            store.note(digest, response.headers.get_content_type())
        if is_tag:
            store.note(f"{self._image}:{reference}", digest)
        self._serve_stored(digest, store.noted(digest))

    def _resolve(self, tag: str) -> str:
        """The digest, if the registry tells it. While that is down, the last one holds."""
        try:
            with self._ask("HEAD", path=f"manifests/{tag}") as response:
                digest = response.headers.get("Docker-Content-Digest", "")
        except OSError as error:
            is_final = isinstance(error, urllib.error.HTTPError) and error.code in (401, 403, 404)
            if is_final or not (digest := store.noted(f"{self._image}:{tag}")):
                raise
        return digest if re.fullmatch(_DIGEST, digest) else ""


class _Server(socketserver.ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True
    request_queue_size = 128


def serve(port: int = IMAGE_CACHE_PORT) -> None:
    _Server(("127.0.0.1", port), _Handler).serve_forever(poll_interval=3600)
