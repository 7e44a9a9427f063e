"""An etcd that Hangar did not start."""

import base64
import subprocess
from contextlib import contextmanager

from hangar._kube.objects import key_of
from hangar._pki.certificates import Authority, Identity
from hangar._support import ports

from harness import eventually
from harness.names import DATASTORE, TENANT


class ExternalEtcd:
    def __init__(self, hangar, directory, program=None, ca=None, endpoint=None):
        self._etcd, self._etcdctl = program or hangar.tool("etcd"), hangar.tool("etcdctl")
        self.directory = directory
        self.endpoint = endpoint or f"127.0.0.1:{ports.allocate(())}"
        self.ca = ca or Authority.create("external")
        self.root = self.ca.issue(Identity("root"))
        server = self.ca.issue(
            Identity("etcd", hosts=frozenset([self.endpoint.partition(":")[0]]), also_client=True)
        )
        for name, pair in {"ca": self.ca.pair, "root": self.root, "server": server}.items():
            (directory / f"{name}.crt").write_bytes(pair.certificate)
            (directory / f"{name}.key").write_bytes(pair.key)

    def start(self, *flags):
        command = [
            self._etcd,
            *flags,
            f"--listen-client-urls=https://{self.endpoint}",
            f"--advertise-client-urls=https://{self.endpoint}",
            f"--listen-peer-urls=http://127.0.0.1:{ports.allocate(())}",
            *("--client-cert-auth", "--trusted-ca-file=ca.crt"),
            *("--cert-file=server.crt", "--key-file=server.key"),
            *("--heartbeat-interval=50", "--election-timeout=250"),
        ]
        self._process = subprocess.Popen(command, cwd=self.directory, stderr=subprocess.DEVNULL)
        eventually(lambda: self.ctl("get", "x").returncode == 0)

    def stop(self):
        self._process.kill()
        self._process.wait()

    def ctl(self, *arguments, input=None):
        command = [self._etcdctl, f"--endpoints=https://{self.endpoint}", "--cacert=ca.crt"]
        command += ["--cert=root.crt", "--key=root.key", *arguments]
        return subprocess.run(
            command, cwd=self.directory, input=input, capture_output=True, text=True
        )

    def enable_auth(self):
        for step in ("user add root --no-password", "user grant-role root root", "auth enable"):
            assert self.ctl(*step.split()).returncode == 0

    def keys(self, prefix):
        answer = self.ctl("get", "--prefix", "--keys-only", prefix)
        assert answer.returncode == 0, answer.stderr
        return answer.stdout.split()

    def manifest(self, name, endpoints=None):
        def inline(pair):
            parts = {"certificate": pair.certificate, "privateKey": pair.key}
            return {field: {"content": base64.b64encode(p).decode()} for field, p in parts.items()}

        return {
            "apiVersion": "kamaji.clastix.io/v1alpha1",
            "kind": "DataStore",
            "metadata": {"name": name},
            "spec": {
                "driver": "etcd",
                "endpoints": endpoints or [self.endpoint],
                "tlsConfig": {
                    "certificateAuthority": inline(self.ca.pair),
                    "clientCertificate": inline(self.root),
                },
            },
        }


@contextmanager
def etcd_as(hangar, name, directory, *flags, ca=None):
    (directory := directory / name).mkdir()
    (etcd := ExternalEtcd(hangar, directory, ca=ca)).start(*flags)
    try:
        etcd.enable_auth()
        hangar.apply(etcd.manifest(name))
        yield etcd
    finally:
        for tenant in hangar.hub.items(TENANT):
            hangar.drop(key_of(tenant))
        hangar.purge_retained()
        etcd.stop()
        hangar.hub.delete(DATASTORE, name)
