"""The floor, F: bare upstream processes, from their start to a usable cluster.

Everything that costs time and can be left out is: TLS to etcd, leader election, a ServiceAccount
per controller, and the health ports of the controller-manager and the scheduler.
"""

import subprocess
import tempfile
import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from hangar._binaries import catalog
from hangar._binaries.cache import Cache
from hangar._kube import kubeconfig
from hangar._kube.blocking import BlockingClient
from hangar._kube.verbs import Request
from hangar._pki import keys
from hangar._pki.certificates import Authority, Identity
from hangar._support import ports, yamltext
from hangar._support.errors import HangarError
from hangar._support.flags import render


@contextmanager
def running(tool: str, directory: Path, flags: dict[str, str]) -> Iterator[None]:
    program = Cache.from_environment().path(tool, catalog.TOOLS[tool].project.default_version)
    with (directory / f"{tool}.log").open("wb") as log:
        process = subprocess.Popen(
            [program, *render(flags)], cwd=directory, stdout=log, stderr=log
        )
        try:
            yield
        finally:
            process.kill()
            process.wait()


def poll(client: BlockingClient, path: str) -> None:
    deadline = time.monotonic() + 300
    while time.monotonic() < deadline:
        with suppress(HangarError):
            client.send(Request("GET", path))
            return
        time.sleep(0.03)
    raise SystemExit(f"The bare control plane did not answer {path}.")


class Floor:
    def __init__(self, stack: ExitStack) -> None:
        self._directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        client_port = ports.allocate(())
        self._etcd = f"http://127.0.0.1:{client_port}"
        etcd = {
            "listen-client-urls": self._etcd,
            "advertise-client-urls": self._etcd,
            "listen-peer-urls": f"http://127.0.0.1:{ports.allocate([client_port])}",
        }
        stack.enter_context(running("etcd", self._directory, etcd))

        ca = Authority.create("floor")
        server = ca.issue(Identity("server", hosts=frozenset(["127.0.0.1"])))
        admin = ca.issue(Identity("admin", ("system:masters",)))
        self._access = kubeconfig.Access("", ca.pair.certificate, admin.certificate, admin.key)
        for name, content in {
            "ca.crt": ca.pair.certificate,
            "server.crt": server.certificate,
            "server.key": server.key,
            "sa.key": keys.private_pem(keys.generate()),
        }.items():
            (self._directory / name).write_bytes(content)

    def measure(self, count: int = 1) -> float:
        """Of so many control planes, started at once."""
        taken: set[int] = set()
        while len(taken) < count:
            taken.add(ports.allocate(taken))
        with ExitStack() as stack:
            began = time.monotonic()
            clients = {port: self._start_server(stack, port) for port in taken}
            for port, client in clients.items():
                if count > 1:  # A controller-manager gives up after waiting for ten seconds.
                    poll(client, "/readyz")
                self._start_controllers(stack, port)
            for client in clients.values():
                poll(client, "/readyz")
                poll(client, "/api/v1/namespaces/default/serviceaccounts/default")
            return time.monotonic() - began

    def _start_server(self, stack: ExitStack, port: int) -> BlockingClient:
        access = self._access._replace(server=f"https://127.0.0.1:{port}")
        config = kubeconfig.build(access, cluster="floor", user="admin", context="floor")
        (self._directory / f"{port}.conf").write_text(yamltext.dump(config))
        server = {
            "etcd-servers": self._etcd,
            "etcd-prefix": f"/{uuid.uuid4()}",
            "bind-address": "127.0.0.1",
            "advertise-address": "127.0.0.1",
            "endpoint-reconciler-type": "none",
            "secure-port": str(port),
            "tls-cert-file": "server.crt",
            "tls-private-key-file": "server.key",
            "client-ca-file": "ca.crt",
            "authorization-mode": "Node,RBAC",
            "service-account-issuer": "https://kubernetes.default.svc",
            "service-account-key-file": "sa.key",
            "service-account-signing-key-file": "sa.key",
            "service-cluster-ip-range": "10.96.0.0/16",
        }
        stack.enter_context(running("kube-apiserver", self._directory, server))
        return BlockingClient(access, "floor")

    def _start_controllers(self, stack: ExitStack, port: int) -> None:
        client = {"kubeconfig": f"{port}.conf", "leader-elect": "false", "secure-port": "0"}
        for tool, flags in {
            "kube-controller-manager": client | {"flex-volume-plugin-dir": "volume-plugins"},
            "kube-scheduler": client,
        }.items():
            stack.enter_context(running(tool, self._directory, flags))
