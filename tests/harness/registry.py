"""Debian's registry in the sandbox, under Docker Hub's names, with TLS and tokens as that has."""

import base64
import json
import re
import shutil
import ssl
import threading
import time
from contextlib import ExitStack, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, utils

from hangar._pki.certificates import Authority, Identity

from harness import eventually, sandbox

LOGIN = "owner:not-a-real-password"
_HOSTS = frozenset({"registry-1.docker.io", "auth.docker.io"})


def _token(signer, access):
    def encoded(content):
        return base64.urlsafe_b64encode(content).rstrip(b"=")

    certificate, key = signer.load()
    chain = [base64.b64encode(certificate.public_bytes(serialization.Encoding.DER)).decode()]
    claims = {"iss": "test", "aud": "test", "exp": int(time.time()) + 600, "access": access}
    parts = {"typ": "JWT", "alg": "ES256", "x5c": chain}, claims
    signed = b".".join(encoded(json.dumps(part).encode()) for part in parts)
    numbers = utils.decode_dss_signature(key.sign(signed, ec.ECDSA(hashes.SHA256())))
    return (signed + b"." + encoded(b"".join(n.to_bytes(32) for n in numbers))).decode()


class _Tokens(BaseHTTPRequestHandler):
    """Anybody may pull from `library`, and the owner may do anything."""

    def do_GET(self):
        is_owner = (
            self.headers["Authorization"] == f"Basic {base64.b64encode(LOGIN.encode()).decode()}"
        )
        scopes = [s.split(":") for s in parse_qs(urlsplit(self.path).query).get("scope", [])]
        access = [
            {"type": kind, "name": name, "actions": actions.split(",") if is_owner else ["pull"]}
            for kind, name, actions in scopes
            if is_owner or name.startswith("library/")
        ]
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps({"token": _token(self.server.signer, access)}).encode())

    def do_POST(self):
        self.send_error(404)  # A client then sends its password with a GET.

    def log_message(self, *_):
        pass


class Registry:
    def __init__(self, directory):
        self.directory, self.log = directory, directory / "registry.log"

    def push(self, archive, name):
        target = f"docker://docker.io/{name}"
        sandbox.run("skopeo", "copy", f"--dest-creds={LOGIN}", f"docker-archive:{archive}", target)

    def downloads(self):
        """The manifests and blobs that it has sent."""
        return re.findall(r'"GET /v2/(\S+/(?:blobs|manifests)/\S+) \S+" 200', self.log.read_text())

    @contextmanager
    def running(self):
        with sandbox.daemon("docker-registry", "serve", self.directory / "config", log=self.log):
            eventually(lambda: sandbox.accepts(sandbox.UPLINK, 443))
            yield


@contextmanager
def docker_hub(directory):
    """Nodes that start meanwhile trust it."""
    ca = Authority.create("test CA")
    server = ca.issue(Identity("registry", hosts=_HOSTS))
    (trusted := directory / "certs").mkdir()
    for path, content in {
        "ca": ca.pair.certificate,
        "crt": server.certificate,
        "key": server.key,
    }.items():
        (directory / path).write_bytes(content)
    shutil.copy(directory / "ca", trusted / "ca-certificates.crt")
    sandbox.run("openssl", "rehash", trusted)
    tokens = {"realm": "https://auth.docker.io:8443/token", "service": "test", "issuer": "test"}
    tls = {"certificate": f"{directory}/crt", "key": f"{directory}/key"}
    config = {
        "version": "0.1",
        "storage": {"filesystem": {"rootdirectory": f"{directory}/storage"}},
        "http": {"addr": f"{sandbox.UPLINK}:443", "tls": tls},
        "auth": {"token": tokens | {"rootcertbundle": f"{directory}/ca"}},
    }
    (directory / "config").write_text(json.dumps(config))
    (context := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).load_cert_chain(*tls.values())
    with ExitStack() as stack:
        issuer = stack.enter_context(ThreadingHTTPServer((sandbox.UPLINK, 8443), _Tokens))
        issuer.socket, issuer.signer = (
            context.wrap_socket(issuer.socket, server_side=True),
            ca.pair,
        )
        threading.Thread(target=issuer.serve_forever, daemon=True).start()
        stack.callback(issuer.shutdown)
        sandbox.run("mount", "--bind", trusted, "/etc/ssl/certs")
        stack.callback(sandbox.run, "umount", "/etc/ssl/certs")
        yield Registry(directory)
