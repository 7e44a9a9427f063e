"""A webhook on the hub kills the manager before each of its writes, and again after each."""

import asyncio
import json
import os
import signal
import ssl
import threading
from collections import Counter
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from hangar._api.names import ETCD_OPERATOR
from hangar._kube.objects import ADMISSION_WEBHOOK, dig, encode_data
from hangar._pki.certificates import Authority, Identity
from hangar._support import rpc
from hangar._support.home import Home

from harness import eventually
from harness.etcd_cluster import etcd_manifest


def step_of(request):
    """Without the members' names, which a pass that is refused makes anew."""
    written = request["object"]
    if written["kind"] == "EtcdMember":
        peers = written["spec"]["initialCluster"].count("=")
        return request["operation"], peers, dig(written, "spec.bootstrap")
    roster = dig(written, "status.members", [])
    return "clusterID" in written.get("status", {}), *((e["state"], e.get("role")) for e in roster)


def kill_manager(hangar):
    for role, (pid, *_) in hangar.processes().items():
        if role.startswith("system.manager"):
            os.kill(pid, signal.SIGKILL)
    # Without this, the supervisor would soon wait half a minute before each start.
    asyncio.run(rpc.call(Home(hangar.home).supervisor_socket, "restart", name="system.manager"))


@contextmanager
def killing(hangar, directory):
    """Yields how often each step was tried, and the cluster IDs that were written."""
    tries, cluster_ids = Counter(), set()

    class Handler(BaseHTTPRequestHandler):
        def log_message(self, *_):
            pass

        def do_POST(self):
            review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            request = review.pop("request")
            tries[step := step_of(request)] += 1
            cluster_ids.add(dig(request, "object.status.clusterID"))
            if tries[step] <= 2:
                kill_manager(hangar)
            answer = {"uid": request["uid"], "allowed": tries[step] > 1}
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
    rule = {"apiGroups": [ETCD_OPERATOR], "apiVersions": ["*"], "operations": ["CREATE", "UPDATE"]}
    hook = {
        "name": "kill.hangar.test",
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "clientConfig": encode_data({"caBundle": ca.pair.certificate})
        | {"url": f"https://127.0.0.1:{server.server_port}"},
        "rules": [rule | {"resources": ["etcdclusters/status", "etcdmembers"]}],
    }
    hangar.hub.create(ADMISSION_WEBHOOK, ADMISSION_WEBHOOK.new("kill", webhooks=[hook]))
    try:
        yield tries, cluster_ids
    finally:
        hangar.hub.delete(ADMISSION_WEBHOOK, "kill")
        server.shutdown()
        server.server_close()


@pytest.mark.timeout(600)
def test_a_cluster_grows_although_the_manager_dies_at_each_step(etcd, tmp_path):
    with killing(etcd.hangar, tmp_path) as (tries, cluster_ids):
        etcd.hangar.apply(etcd_manifest(etcd.key), flags=["--no-wait"])
        eventually(lambda: etcd.status.get("readyMembers") == 3, 500)
        etcd.until("Ready")
    leader, follower, learner = (("Member", role) for role in ("Leader", "Follower", "Learner"))
    for others in ([], [follower]):
        assert all(tries[True, leader, *others, new] >= 2 for new in (("Joining", None), learner))
    assert tries[True, leader, follower, follower] >= 2 and tries[False, ("Seed", None)] >= 2
    assert cluster_ids == {None, etcd.status["clusterID"]}
    assert etcd.listing() == dict.fromkeys(etcd.members, False) and len(etcd.members) == 3
    started = [role for role in etcd.hangar.processes() if etcd.name in role]
    assert len(started) == len(list(etcd.volume("").glob(f"data-{etcd.name}-*"))) == 3
