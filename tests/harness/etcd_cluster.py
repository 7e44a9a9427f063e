"""An EtcdCluster, and the mishaps that can befall it."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import psutil

from hangar._binaries.catalog import CURRENT_ETCD
from hangar._kube.objects import EVENT, POD, SERVICE, VOLUME_CLAIM

from harness import eventually
from harness.home import full
from harness.names import ETCD_CLUSTER, ETCD_CLUSTER_LABEL, ETCD_MEMBER, ETCD_SNAPSHOT
from harness.objects import condition_of

FORMER_ETCD = "3.5.36"
MUTUAL = {"client": {"builtIn": {}}, "peer": {"builtIn": {}}}
SERVER_ONLY = {"client": {"builtIn": {"mutual": False}}}
ON_A_VOLUME = {"pvc": {"claimName": "backups"}}


def etcd_manifest(name, replicas=3, **spec):
    spec = {"version": CURRENT_ETCD, "replicas": replicas, "storage": {"size": "1Gi"}, **spec}
    return ETCD_CLUSTER.new(full(name), spec=spec)


def fetch_etcd(hangar):
    for version in (FORMER_ETCD, CURRENT_ETCD):
        hangar("tools", "fetch", "etcd", "etcdctl", "etcdutl", "--version", version)


def plugin(hangar, *arguments, status=0):
    """kubectl-etcd, as kubectl finds it."""
    env = hangar.env | {"PATH": str(Path(sys.executable).parent)}
    env["KUBECONFIG"] = str(hangar.hub_kubeconfig)
    command = [hangar.tool("kubectl"), "etcd", *map(str, arguments)]
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    assert done.returncode == status and "Traceback" not in done.stderr, done.stderr
    return done.stdout if "-o=json" in arguments else done.stdout + done.stderr


class ManagedEtcd:
    """As processes."""

    patience = 100

    def __init__(self, hangar, name):
        self.hangar = hangar
        self.hub = hangar.hub
        self.key = full(name)
        self.namespace, _, self.name = self.key.partition("/")

    def create(self, replicas=3, **spec):
        self.hangar.apply(etcd_manifest(self.key, replicas, **spec))
        return self

    def delete(self):
        self.hangar("etcd", "delete", self.key)

    @property
    def resource(self):
        return self.hub.get(ETCD_CLUSTER, self.key)

    @property
    def status(self):
        return self.resource.get("status", {})

    @property
    def members(self):
        return [entry["name"] for entry in self.status["members"]]

    @property
    def leader(self):
        rows = self.command("status")
        return next(row["name"] for row in rows if row["member"] == row["leader"])

    @property
    def followers(self):
        leader = self.leader
        return [name for name in self.members if name != leader]

    def member(self, name):
        return self.hub.get(ETCD_MEMBER, f"{self.namespace}/{name}")

    def events(self):
        selector = f"involvedObject.uid={self.resource['metadata']['uid']}"
        listed = self.hub.list(EVENT, self.namespace, fieldSelector=selector)["items"]
        listed.sort(key=lambda event: int(event["metadata"]["resourceVersion"]))
        return [event["message"] for event in listed if event["reason"] != "Progressing"]

    def until(self, reason, condition="Ready"):
        """Returns the message."""

        def message():
            found = condition_of(self.resource, condition)
            return found.get("reason") == reason and found["message"]

        return eventually(message, self.patience)

    def change(self, reason="Ready", **spec):
        self.hub.patch(ETCD_CLUSTER, self.key, {"spec": spec})
        return self.until(reason)

    def poke(self, reason):
        """Has the manager look now."""
        seconds = self.resource["spec"]["progressDeadlineSeconds"]
        return self.change(reason, progressDeadlineSeconds=seconds + 1)

    def await_replacement(self, *names):
        eventually(lambda: not {*names} & {*self.members}, self.patience)
        self.until("Ready")

    def command(self, *arguments):
        done = self.hangar("etcd", *arguments, "--cluster", self.key, "-o", "json")
        return json.loads(done.stdout)

    def snapshot(self, name, destination=ON_A_VOLUME, status=0):
        spec = {"clusterRef": {"name": self.name}, "destination": destination}
        key = f"{self.namespace}/{name}"
        self.hangar.apply(ETCD_SNAPSHOT.new(key, spec=spec), status=status)
        return self.hub.get(ETCD_SNAPSHOT, key)

    @property
    def endpoint(self):
        return self.status["endpoint"]

    @property
    def client_files(self):
        name = self.status.get("clientSecretName")
        return self.hangar.secret(f"{self.namespace}/{name}") if name else {}

    def ctl_command(self):
        """The real etcdctl, with the operator's certificate."""
        held = self.client_files
        command = [self.hangar.tool("etcdctl", f"--version={CURRENT_ETCD}")]
        command.append(f"--endpoints={'https' if held else 'http'}://{self.endpoint}")
        for flag, key in {"cacert": "ca.crt", "cert": "tls.crt", "key": "tls.key"}.items():
            if key in held:
                (file := self.hangar.directory / f"{self.name}-{key}").write_bytes(held[key])
                command.append(f"--{flag}={file}")
        return command

    def attempt(self, *arguments, input=None):
        command = [*self.ctl_command(), *arguments]
        return subprocess.run(
            command, input=input, capture_output=True, text=True, errors="replace"
        )

    def ctl(self, *arguments, input=None):
        done = self.attempt(*arguments, input=input)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def get(self, key):
        return self.ctl("get", "--print-value-only", key).strip()

    def listing(self):
        """The members as etcd has them, and whether each is a learner."""
        listed = json.loads(self.ctl("member", "list", "-w", "json"))["members"]
        return {member.get("name"): member.get("isLearner", False) for member in listed}

    def process(self, name):
        running = psutil.process_iter(["cmdline"])
        return next((p for p in running if f"--name={name}" in (p.info["cmdline"] or [])), None)

    def pids(self):
        return {name: self.process(name).pid for name in self.members}

    def volume(self, claim):
        return self.hangar.home / "volumes/claims" / self.namespace / claim

    def destroy(self, *names):
        """Their processes and their data, all at once."""
        processes = [self.process(name) for name in names]
        for process in processes:
            process.suspend()
        for process in processes:
            flags = dict(word.partition("=")[::2] for word in process.cmdline())
            shutil.rmtree(f"/proc/{process.pid}/root{flags['--data-dir']}/member")
            process.kill()


class HostedEtcd(ManagedEtcd):
    """As pods. Their processes can be seen from here, and their Service can be reached."""

    patience = 240

    @property
    def endpoint(self):
        return f"{self.hub.get(SERVICE, f'{self.key}-client')['spec']['clusterIP']}:2379"

    def ctl_command(self):
        return [*super().ctl_command(), "--insecure-skip-tls-verify"]  # No name resolves here.

    def pod(self, name):
        return self.hub.get(POD, f"{self.namespace}/{name}")

    def claims(self):
        selector = f"{ETCD_CLUSTER_LABEL}={self.name}"
        listed = self.hub.list(VOLUME_CLAIM, self.namespace, labelSelector=selector)["items"]
        return {claim["metadata"]["name"] for claim in listed}
