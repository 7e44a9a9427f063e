"""A webhook on the hub that kills the manager before a write of its, and again after it."""

import asyncio
import json
import os
import signal
import ssl
import threading
from collections import Counter
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, HTTPServer

import psutil

from hangar._kube.objects import ADMISSION_WEBHOOK, Kind, dig, encode_data, key_of
from hangar._pki.certificates import Authority, Identity
from hangar._support import rpc
from hangar._support.home import Home

from harness import eventually


def manager_of(hangar):
    (pid,) = (pids[0] for role, pids in hangar.processes().items() if "system.manager" in role)
    return psutil.Process(pid)


def _signal_manager(hangar, number):
    for role, (pid, *_) in hangar.processes().items():
        if role.startswith("system.manager"):
            os.kill(pid, number)


def kill_manager(hangar):
    _signal_manager(hangar, signal.SIGKILL)
    # Without this, the supervisor would soon wait half a minute before each start.
    asyncio.run(rpc.call(Home(hangar.home).supervisor_socket, "restart", name="system.manager"))


@contextmanager
def killing(hangar, directory, kind, resources, step_of):
    """`step_of` names the step that a request belongs to, if any. Yields how often each came."""
    tries, killers = Counter(), []

    def kill_once_written(request):
        """A write that changes nothing, or that meets a conflict, never shows."""
        written, before = request["object"], dig(request, "oldObject.metadata.resourceVersion")
        own = Kind(
            written["apiVersion"], "", request["resource"]["resource"], "namespace" in request
        )
        try:
            with suppress(AssertionError):
                eventually(
                    lambda: (
                        dig(hangar.hub.get(own, key_of(written)), "metadata.resourceVersion")
                        != before
                    ),
                    5,
                )
        finally:
            kill_manager(hangar)

    class Handler(BaseHTTPRequestHandler):
        def log_message(self, *_):
            pass

        def do_POST(self):
            review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            request = review.pop("request")
            tries[step := step_of(request)] += 1
            if step and tries[step] == 1:
                kill_manager(hangar)
            elif step and tries[step] == 2:
                # A kill would close its connection, and the hub might then drop the write.
                _signal_manager(hangar, signal.SIGSTOP)
                killers.append(threading.Thread(target=kill_once_written, args=[request]))
                killers[-1].start()
            answer = {"uid": request["uid"], "allowed": not step or tries[step] > 1}
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps(review | {"response": answer}).encode())

    ca = Authority.create("webhook")
    pair = ca.issue(Identity("webhook", hosts=frozenset(["127.0.0.1"])))
    (directory / "webhook.pem").write_bytes(pair.certificate + pair.key)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(directory / "webhook.pem")
    server = HTTPServer(("127.0.0.1", 0), Handler)
    server.socket = context.wrap_socket(server.socket, server_side=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    rule = {
        "apiGroups": [kind.api_version.rpartition("/")[0]],
        "apiVersions": ["*"],
        "operations": ["CREATE", "UPDATE"],
        "resources": [kind.plural + name if name.startswith("/") else name for name in resources],
    }
    hook = {
        "name": "kill.hangar.test",
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "clientConfig": encode_data({"caBundle": ca.pair.certificate})
        | {"url": f"https://127.0.0.1:{server.server_port}"},
        "rules": [rule],
    }
    hangar.hub.create(ADMISSION_WEBHOOK, ADMISSION_WEBHOOK.new("kill", webhooks=[hook]))
    try:
        yield tries
    finally:
        hangar.hub.delete(ADMISSION_WEBHOOK, "kill")
        for killer in killers:
            killer.join()
        server.shutdown()
        server.server_close()
