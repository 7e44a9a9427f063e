"""A Hangar home, driven through the real command."""

import http.client
import json
import os
import subprocess
import sys
from contextlib import closing, contextmanager, suppress
from functools import cached_property
from pathlib import Path

import psutil

from hangar._kube import kubeconfig
from hangar._kube.blocking import BlockingClient
from hangar._kube.objects import SECRET
from hangar._kube.verbs import ApiError
from hangar._support import tls

from harness import eventually
from harness.names import DATASTORE, RETAINED_TENANT, TENANT
from harness.objects import condition_of, secret_data
from harness.web import serving


def full(name):
    return name if "/" in name else f"default/{name}"


class Hangar:
    def __init__(self, directory, **settings):
        self.directory = directory
        self.home = directory / "home"
        self.kubeconfig = directory / "kubeconfig"
        self.program = Path(sys.executable).with_name("hangar")
        self.prefix = []
        self._tools = {}
        self.env = os.environ | {
            "HANGAR_HOME": str(self.home),
            "HANGAR_HUB": "",
            "HANGAR_HUB_CONTEXT": "",
            "HANGAR_SPARE": "off",  # Otherwise timing would decide how a tenant starts.
            "KUBECACHEDIR": str(directory / "kubectl-cache"),
            "KUBECONFIG": str(self.kubeconfig),
            **settings,
        }

    def start(self, *arguments):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        command = [*self.prefix, self.program, *map(str, arguments)]
        return subprocess.Popen(command, env=self.env, cwd=self.directory, text=True, **pipes)

    def __call__(self, *arguments, status=0, input=None):
        process = self.start(*arguments)
        stdout, stderr = process.communicate(input)
        assert "Traceback" not in stderr, stderr
        assert process.returncode == status, stdout + stderr
        return subprocess.CompletedProcess(arguments, status, stdout, stderr)

    def apply(self, *resources, status=0, flags=()):
        text = "\n---\n".join(map(json.dumps, resources))
        return self("apply", "-f", "-", "--timeout=90s", *flags, input=text, status=status)

    def tool(self, name, *flags):
        if (name, *flags) not in self._tools:
            self._tools[name, *flags] = self("tools", "path", name, *flags).stdout.strip()
        return self._tools[name, *flags]

    def hub_kubectl(self, *arguments, input=None):
        command = [self.tool("kubectl"), "--kubeconfig", self.hub_kubeconfig]
        return subprocess.run(
            [*command, *arguments], env=self.env, input=input, text=True, capture_output=True
        )

    @property
    def hub_kubeconfig(self):
        return Path(self.env["HANGAR_HUB"] or self.home / "pki/hub.kubeconfig")

    @cached_property
    def hub(self):
        return BlockingClient(kubeconfig.load(self.hub_kubeconfig), "test")

    def tenant(self, name):
        return self.hub.get(TENANT, full(name))

    def datastore(self, name="default"):
        return self.hub.get(DATASTORE, name)

    def secret(self, name):
        return secret_data(self.hub.get(SECRET, full(name)))

    def access(self, name, key="admin.conf"):
        return kubeconfig.parse(self.secret(f"{name}-admin-kubeconfig")[key], name)

    def client(self, name):
        return BlockingClient(self.access(name), "test")

    def schema(self, name):
        return self.tenant(name)["status"]["storage"]["setup"]["schema"]

    def until(self, name, reason):
        """Wait for the tenant's Ready condition to have this reason, and return its message."""

        def message():
            ready = condition_of(self.tenant(name), "Ready")
            return ready.get("reason") == reason and ready["message"]

        return eventually(message, 120)

    def put(self, manifest, reason="Stopped"):
        """Apply a tenant the way a GitOps tool would, and wait for it."""
        metadata = self.hub.apply(TENANT, manifest)["metadata"]
        return self.until(f"{metadata['namespace']}/{metadata['name']}", reason)

    def drop(self, name):
        """Delete a tenant, and keep nothing of it."""
        if self.tenant(name):
            purging = {"metadata": {"annotations": {"kubehangar.io/retention": "0"}}}
            with suppress(ApiError):  # It was already on its way out.
                self.hub.patch(TENANT, full(name), purging)
        self.hub.delete(TENANT, full(name))
        eventually(lambda: not self.tenant(name))

    def retained(self, name=None):
        kept = sorted(self.hub.items(RETAINED_TENANT), key=lambda one: one["spec"]["retainedAt"])
        return [one for one in kept if not name or one["spec"]["tenant"] == full(name)]

    def purge_retained(self):
        for one in self.retained():
            self.hub.delete(RETAINED_TENANT, one["metadata"]["name"])
        eventually(lambda: not self.retained())

    def processes(self):
        """Roles and their process IDs, found without the supervisor's help or its marker."""
        found = {}
        for process in psutil.process_iter(["cmdline", "environ", "cwd"], ad_value=None):
            words, environ = process.info["cmdline"] or [], process.info["environ"] or {}
            directory = Path(process.info["cwd"] or "/")
            if words and directory.is_relative_to(self.home / "workloads"):
                workload, replica = directory.relative_to(self.home / "workloads").parts[:2]
                program = "python" if "-m" in words else Path(words[0]).name
                found.setdefault(f"{workload}/{replica}/{program}", []).append(process.pid)
            elif "hangar._supervisor" in words and environ.get("HANGAR_HOME") == str(self.home):
                found.setdefault("supervisor", []).append(process.pid)
        return found

    def frozen_spare(self):
        """Waits for one, and returns its processes."""

        def frozen():
            pids = {p[0] for role, p in self.processes().items() if role.startswith("spare.")}
            with suppress(psutil.NoSuchProcess):
                states = [psutil.Process(pid).status() for pid in pids]
                return states == [psutil.STATUS_STOPPED] * 3 and pids
            return None

        return eventually(frozen, 120)

    def etcdctl(self, *arguments, tenant=None, input=b""):
        """The real etcdctl against the default datastore, as root or as a tenant."""
        pki = self.home / "pki/datastore"
        certificate, key = pki / "client.crt", pki / "client.key"
        if tenant:
            certificate, key = self.directory / "etcd.crt", self.directory / "etcd.key"
            data = self.secret(f"{tenant}-datastore-certificate")
            certificate.write_bytes(data["server.crt"])
            key.write_bytes(data["server.key"])
        endpoint = self.datastore()["spec"]["endpoints"][0]
        command = [
            self.tool("etcdctl"),
            f"--endpoints=https://{endpoint}",
            f"--cacert={pki}/ca.crt",
        ]
        command += [f"--cert={certificate}", f"--key={key}", *arguments]
        return subprocess.run(
            command, input=input.decode("latin-1"), capture_output=True, encoding="latin-1"
        )

    def keys(self, prefix):
        answer = self.etcdctl("get", "--prefix", "--keys-only", prefix)
        assert answer.returncode == 0, answer.stderr
        return answer.stdout.split()


@contextmanager
def temporary_home(directory, **settings):
    releases = directory / "releases"
    releases.mkdir()
    with serving(releases) as server:
        hangar = Hangar(directory, HANGAR_KUBERNETES_RELEASES=server.url, **settings)
        try:
            yield hangar
            for log in hangar.home.glob("logs/system.*/*.log"):
                assert "Traceback" not in (text := log.read_text(errors="replace")), text[-5000:]
        finally:
            hangar("down", "--purge")
        assert not hangar.processes()


def manager(hangar, path):
    port = json.loads((hangar.home / "home.json").read_text())["ports"]["manager"]
    access = kubeconfig.load(hangar.home / "pki/hub.kubeconfig")
    context = tls.client_context(access.ca, access.certificate, access.key)
    with closing(http.client.HTTPSConnection("127.0.0.1", port, context=context)) as connection:
        connection.request("GET", path)
        return connection.getresponse().read().decode()
