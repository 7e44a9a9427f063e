"""A local tenant with a real node, as the cluster on which Hangar is installed."""

import json
import subprocess
from pathlib import Path

import psutil

from hangar import __version__
from hangar._api.names import MANAGER
from hangar._binaries import images
from hangar._binaries.cache import Cache
from hangar._binaries.catalog import CONTROL_PLANE, ETCD, KONNECTIVITY
from hangar._kube.objects import DEPLOYMENT, LEASE, NAMESPACE, POD, SECRET, dig, encode_data
from hangar._local_cluster import Subnet

from harness import eventually, python_image, sandbox
from harness.cluster import Cluster, deployment, service
from harness.etcd import ExternalEtcd
from harness.home import Hangar

CHART = Path(__file__).parents[2] / "chart"
SYSTEM = "hangar-system"
SERVICES = {4: "10.96.0.0/16", 6: "fd00:10:96::/112"}
RESTRICTED = {"pod-security.kubernetes.io/enforce": "restricted"}
PROXY = {"version": f"v{KONNECTIVITY.default_version}"}

_VALUES = {"etcd.datastore.enabled": "false", "etcd.dataStoreNamespaces": "{default}"}
_DUAL = {
    "kind": "Cluster",
    "apiVersion": "kind.x-k8s.io/v1alpha4",
    "networking": {"ipFamily": "dual"},
}


def tool_image(name, tool, version):
    cache = Cache.from_environment()
    return images.build(cache, images.Recipe(name, {tool: cache.path(tool, version)}, (tool,)))


def proxy_image(part):
    name = f"registry.k8s.io/kas-network-proxy/proxy-{part}:{PROXY['version']}"
    return tool_image(name, f"konnectivity-{part}", KONNECTIVITY.default_version)


def etcd_image(version):
    cache = Cache.from_environment()
    programs = {tool: cache.path(tool, version) for tool in ("etcd", "etcdutl")}
    return images.build(cache, images.Recipe(f"quay.io/coreos/etcd:v{version}", programs))


class PodEtcd(ExternalEtcd):
    def __init__(self, host, name, address, ca=None):
        (directory := host.directory / name).mkdir()
        super().__init__(host.hangar, directory, ca=ca, endpoint=f"{address}:2379")
        self._host, self._name, self._address = host, name, address

    def start(self):
        files = {
            name: (self.directory / name).read_bytes()
            for name in ("ca.crt", "server.crt", "server.key")
        }
        flags = [
            "--listen-client-urls=https://0.0.0.0:2379",
            f"--advertise-client-urls=https://{self.endpoint}",
            *("--client-cert-auth", "--trusted-ca-file=/pki/ca.crt", "--data-dir=/data"),
            *("--cert-file=/pki/server.crt", "--key-file=/pki/server.key"),
        ]
        mounts = [{"name": name, "mountPath": f"/{name}"} for name in ("pki", "data")]
        volumes = [
            {"name": "pki", "secret": {"secretName": self._name}},
            {"name": "data", "emptyDir": {}},
        ]
        container = {"command": ["etcd", *flags], "volumeMounts": mounts}
        resources = [
            SECRET.new(self._name, data=encode_data(files)),
            deployment(self._name, image="etcd:test", container=container, volumes=volumes),
            service(self._name, {"port": 2379}, clusterIP=self._address),
        ]
        for resource in resources:
            resource["metadata"]["namespace"] = "storage"
        self._host.cluster.apply(NAMESPACE.new("storage"), *resources)
        eventually(lambda: sandbox.accepts(self._address, 2379))
        eventually(lambda: self.ctl("get", "x").returncode == 0)


class Host:
    def __init__(self, home):
        self.home = home
        (directory := home.directory / "host").mkdir()
        self.directory = directory
        home("create", "host", "--config=-", input=json.dumps(_DUAL))
        archives = [
            tool_image(f"registry.k8s.io/{tool}:v{version}", tool, version)
            for tool in CONTROL_PLANE
            for version in sandbox.VERSIONS
        ]
        archives += [proxy_image("server"), tool_image("etcd:test", "etcd", ETCD.default_version)]
        home(
            "load",
            "host",
            *archives,
            python_image.manager(f"hangar:{__version__}", directory / "manager.tar"),
        )
        self.cluster = Cluster(home, "host")
        self.hangar = self.as_user(home.directory / "host.kubeconfig")
        self.subnet = Subnet(self.cluster.node_set()["status"]["subnet"])
        self.route("add")
        self.cluster.apply(
            *(NAMESPACE.new(name, {"labels": RESTRICTED}) for name in ("default", SYSTEM))
        )
        self.etcd = PodEtcd(self, "etcd", "10.96.0.50")
        self.etcd.start()
        self.etcd.enable_auth()

    def as_user(self, kubeconfig):
        releases = self.home.env["HANGAR_KUBERNETES_RELEASES"]
        return Hangar(
            self.directory, HANGAR_HUB=str(kubeconfig), HANGAR_KUBERNETES_RELEASES=releases
        )

    def route(self, verb):
        """From the tests to ClusterIPs. There is never one to pods."""
        for family, network in SERVICES.items():
            sandbox.run("ip", "route", verb, network, "via", self.subnet.address(1, family))

    def helm(self, *arguments):
        command = [self.home.tool("helm"), *arguments, "--namespace", SYSTEM, "--wait"]
        places = {
            f"HELM_{part}_HOME": str(self.directory / "helm")
            for part in ("CACHE", "CONFIG", "DATA")
        }
        env = self.home.env | places | {"KUBECONFIG": str(self.hangar.hub_kubeconfig)}
        done = subprocess.run(command, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr

    def install(self, **values):
        values = _VALUES | values
        self.helm(
            "upgrade",
            "--install",
            "--reset-values",
            "hangar",
            CHART,
            *(f"--set={k}={v}" for k, v in values.items()),
        )
        self.await_managers()

    def await_managers(self):
        count = dig(self.hangar.hub.get(DEPLOYMENT, f"{SYSTEM}/{MANAGER}"), "spec.replicas")
        eventually(lambda: len(self.managers()) == count and self.leader() in self.managers())

    def uninstall(self):
        self.check_logs()
        self.helm("uninstall", "hangar")
        eventually(lambda: not self.managers())

    def managers(self):
        listed = self.hangar.hub.list(POD, SYSTEM, labelSelector="app.kubernetes.io/name=hangar")
        return [pod["metadata"]["name"] for pod in listed["items"]]

    def leader(self):
        lease = self.hangar.hub.get(LEASE, f"{SYSTEM}/{MANAGER}")
        return dig(lease, "spec.holderIdentity", "").partition("_")[0]

    def leading_process(self):
        leader, processes = self.leader(), psutil.process_iter(["environ"])
        (found,) = [p for p in processes if dig(p.info, "environ.HOSTNAME") == leader]
        return found

    def pods(self, name, namespace="default"):
        selector = f"kamaji.clastix.io/name={name}"
        query = {
            "labelSelector": selector,
            "fieldSelector": "status.phase!=Succeeded,status.phase!=Failed",
        }
        return self.hangar.hub.list(POD, namespace, **query)["items"]

    def pod_names(self, *arguments):
        return {pod["metadata"]["name"] for pod in self.pods(*arguments)}

    def check_logs(self):
        text = self.hangar("logs", "--system", "manager").stdout
        assert "Traceback" not in text and "forbidden: User" not in text, text[-5000:]
