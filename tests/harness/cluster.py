"""A tenant with nodes, and pods to run in it."""

import http.client
import json
import shutil
import subprocess
from pathlib import Path

import psutil

from hangar._binaries import images
from hangar._binaries.cache import Cache
from hangar._kube.objects import NETWORK_POLICY, NODE, POD, SERVICE, dig, is_deleting

from harness import eventually
from harness.names import NODE_SET
from harness.objects import is_true

IMAGE = "tools:test"
_APPLETS = "sh cat dd echo head hostname httpd nc nslookup sed sleep tail touch tr"


def image_archive(name=IMAGE, *more):
    """Debian's BusyBox and socat."""
    programs = dict.fromkeys([*_APPLETS.split(), *more], Path(shutil.which("busybox")))
    programs |= {tool: Path(shutil.which(tool)) for tool in ("socat", "curl")}
    return images.build(Cache.from_environment(), images.Recipe(name, programs))


def pod_spec(script="sleep 9999", node=None, image=IMAGE, container=None, **spec):
    main = {"name": "main", "image": image, "command": ["sh", "-c", script], **(container or {})}
    placement = {"nodeSelector": {"kubernetes.io/hostname": node}} if node else {}
    return {"containers": [main], "terminationGracePeriodSeconds": 0, **placement, **spec}


def pod(name, *arguments, **options):
    return POD.new(
        f"default/{name}", {"labels": {"app": name}}, spec=pod_spec(*arguments, **options)
    )


def deployment(name, *arguments, replicas=1, **options):
    template = {"metadata": {"labels": {"app": name}}, "spec": pod_spec(*arguments, **options)}
    spec = {"replicas": replicas, "selector": {"matchLabels": {"app": name}}, "template": template}
    return {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": name},
        "spec": spec,
    }


def service(name, *ports, **spec):
    spec |= {"selector": {"app": name}, "ports": list(ports)}
    return {"apiVersion": "v1", "kind": "Service", "metadata": {"name": name}, "spec": spec}


def claim(name):
    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Mi"}}}
    return {
        "apiVersion": "v1",
        "kind": "PersistentVolumeClaim",
        "metadata": {"name": name},
        "spec": spec,
    }


def mounting(claim_name):
    return {
        "container": {"volumeMounts": [{"name": "data", "mountPath": "/data"}]},
        "volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": claim_name}}],
    }


def serving(text):
    return f"echo {text} > /index.html; echo started; exec httpd -f -p 80 -h /"


def policy(name, app=None, **spec):
    selector = {"matchLabels": {"app": app}} if app else {}
    return NETWORK_POLICY.new(f"default/{name}", spec={"podSelector": selector, **spec})


def fetch(port, host="127.0.0.1", **headers):
    connection = http.client.HTTPConnection(host, port, timeout=2)
    try:
        connection.request("GET", "/", headers=headers)
        return connection.getresponse().read().decode().strip()
    except (OSError, http.client.HTTPException):
        return None
    finally:
        connection.close()


class Cluster:
    def __init__(self, hangar, name):
        self.hangar = hangar
        self.name = name
        self.client = hangar.client(name)
        config = hangar.directory / f"{name}.kubeconfig"
        config.write_text(hangar("kubeconfig", name).stdout)
        self.command = [hangar.tool("kubectl"), f"--kubeconfig={config}"]

    @classmethod
    def create(cls, hangar, name, *flags):
        created = hangar("create", name, *flags)
        hangar("load", name, image_archive())
        cluster = cls(hangar, name)
        cluster.created = created
        return cluster

    def attempt(self, *arguments, input=None):
        return subprocess.run(
            [*self.command, *arguments],
            env=self.hangar.env,
            input=input,
            text=True,
            capture_output=True,
            timeout=90,
        )

    def kubectl(self, *arguments, input=None):
        done = self.attempt(*arguments, input=input)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def apply(self, *resources):
        self.kubectl("apply", "-f", "-", input="\n---\n".join(map(json.dumps, resources)))

    def pods(self, app, namespace="default", label="app"):
        listed = self.client.list(POD, namespace, labelSelector=f"{label}={app}")["items"]
        return [found for found in listed if not is_deleting(found)]

    def running(self, app, count=1):
        """The ready pods of an app, once there are so many."""

        def ready():
            pods = [found for found in self.pods(app) if is_true(found, "Ready")]
            return len(pods) == count and pods

        return eventually(ready, 90)

    def shell(self, app, script):
        """What the script prints in the app's pod, or nothing if it fails."""
        name = self.running(app)[0]["metadata"]["name"]
        done = self.attempt("exec", name, "--", "sh", "-c", script)
        return done.stdout.strip() if done.returncode == 0 else None

    def load_balancer(self, key):
        """Its address, once it has one."""
        ingress = eventually(
            lambda: dig(self.client.get(SERVICE, key), "status.loadBalancer.ingress")
        )
        return ingress[0]["ip"]

    def nodes(self):
        return {node["metadata"]["name"]: node for node in self.client.list(NODE)["items"]}

    def node_set(self):
        return self.hangar.hub.get(NODE_SET, f"default/{self.name}")

    def boots(self):
        return {name: dig(node, "status.nodeInfo.bootID") for name, node in self.nodes().items()}

    def addresses(self):
        return {name: node["status"]["addresses"] for name, node in self.nodes().items()}

    def processes(self, node):
        """Everything in the node's cgroup, pods included."""
        mark = f"hangar-{self.node_set()['metadata']['uid'][:8]}-{node}"
        found = []
        for process in psutil.process_iter(["name"]):
            try:
                groups = Path(f"/proc/{process.pid}/cgroup").read_text()
            except OSError:
                continue
            if mark in groups.replace("\n", "/").split("/"):
                found.append(process)
        return found


def helpers(hangar):
    return [
        process
        for process in psutil.process_iter(["cmdline"])
        if (process.info["cmdline"] or [])[-2:] == ["hangar._helper", str(hangar.home)]
    ]
