"""A running tenant in the shape that Kamaji leaves, with certificates from the real kubeadm."""

import json
import subprocess

from hangar._kube import kubeconfig, objects
from hangar._kube.objects import DEPLOYMENT, SECRET, SERVICE, encode_data
from hangar._kube.verbs import Request
from hangar._pki.certificates import Identity

from harness import tenant_manifest
from harness.names import TENANT

PKI = "/etc/kubernetes/pki"
FINALIZER = "finalizer.kamaji.clastix.io"
_CERTIFICATES = {
    "ca": "ca",
    "front-proxy-ca-certificate": "front-proxy-ca",
    "api-server-certificate": "apiserver",
    "api-server-kubelet-client-certificate": "apiserver-kubelet-client",
    "front-proxy-client-certificate": "front-proxy-client",
}


def operator(hub, tag, namespace="kamaji-system", *, authorized=True):
    """The pod that its chart makes, on a hub with no node to run it. Returns the pod's key."""
    hub.apply(objects.NAMESPACE, objects.NAMESPACE.new(namespace))
    hub.apply(objects.SERVICE_ACCOUNT, objects.SERVICE_ACCOUNT.new(key := f"{namespace}/kamaji"))
    if authorized:
        rule = {"apiGroups": ["kamaji.clastix.io"], "resources": ["*"], "verbs": ["*"]}
        hub.apply(objects.CLUSTER_ROLE, objects.CLUSTER_ROLE.new("kamaji", rules=[rule]))
        binding = objects.CLUSTER_ROLE_BINDING.new(
            "kamaji",
            roleRef={"kind": "ClusterRole", "name": "kamaji"},
            subjects=[{"kind": "ServiceAccount", "name": "kamaji", "namespace": namespace}],
        )
        hub.apply(objects.CLUSTER_ROLE_BINDING, binding)
    labels = {"app.kubernetes.io/name": "kamaji"}
    labels["app.kubernetes.io/component"] = "controller-manager"
    container = {"name": "manager", "image": f"registry.test:5000/clastix/kamaji:{tag}"}
    spec = {"serviceAccountName": "kamaji", "containers": [container]}
    hub.apply(objects.POD, objects.POD.new(key, {"labels": labels}, spec=spec))
    return key


def _secrets(hangar, directory, address, etcd, schema, user):
    common = [
        f"--cert-dir={directory}",
        f"--apiserver-advertise-address={address}",
        "--kubernetes-version=1.34.3",
    ]
    for phase in (
        ["certs", "all", "--apiserver-cert-extra-sans=127.0.0.1,localhost"],
        ["kubeconfig", "all", f"--kubeconfig-dir={directory}"],
    ):
        command = [hangar.tool("kubeadm"), "init", "phase", *phase, *common]
        subprocess.run(command, check=True, capture_output=True)

    def files(*names):
        return {name: (directory / name).read_bytes() for name in names}

    secrets = {part: files(f"{stem}.crt", f"{stem}.key") for part, stem in _CERTIFICATES.items()}
    secrets["ca"] |= {f"tls.{ending}": secrets["ca"][f"ca.{ending}"] for ending in ("crt", "key")}
    secrets["sa-certificate"] = files("sa.pub", "sa.key")
    admin = files("admin.conf", "super-admin.conf")
    secrets["admin-kubeconfig"] = admin | {n.replace("conf", "svc"): c for n, c in admin.items()}
    for name in ("controller-manager", "scheduler"):
        local = (directory / f"{name}.conf").read_bytes().replace(address.encode(), b"127.0.0.1")
        secrets[f"{name}-kubeconfig"] = {f"{name}.conf": local}
    pair = etcd.ca.issue(Identity(user, ("system:masters",)), "RSA-2048")
    secrets["datastore-certificate"] = {
        "ca.crt": etcd.ca.pair.certificate,
        "server.crt": pair.certificate,
        "server.key": pair.key,
    }
    config = {
        "DB_CONNECTION_STRING": "",
        "DB_SCHEMA": schema,
        "DB_USER": user,
        "DB_PASSWORD": "unused",
    }
    secrets["datastore-config"] = {name: value.encode() for name, value in config.items()}
    return secrets


def _pod(name, secrets, address, etcd, schema):
    server = {
        "advertise-address": address,
        "authorization-mode": "Node,RBAC",
        "service-cluster-ip-range": "10.96.0.0/16",
        "client-ca-file": f"{PKI}/ca.crt",
        "tls-cert-file": f"{PKI}/apiserver.crt",
        "tls-private-key-file": f"{PKI}/apiserver.key",
        "service-account-issuer": "https://kubernetes.default.svc.cluster.local",
        "service-account-key-file": f"{PKI}/sa.pub",
        "service-account-signing-key-file": f"{PKI}/sa.key",
        "etcd-servers": f"https://{etcd.endpoint}",
        "etcd-prefix": f"/{schema}",
        "etcd-compaction-interval": "0",
        "etcd-cafile": f"{PKI}/etcd/ca.crt",
        "etcd-certfile": f"{PKI}/etcd/server.crt",
        "etcd-keyfile": f"{PKI}/etcd/server.key",
    }
    logins = ("kubeconfig", "authentication-kubeconfig", "authorization-kubeconfig")
    flags = {
        "kube-apiserver": server,
        "kube-scheduler": dict.fromkeys(logins, f"{PKI}/scheduler.conf"),
        "kube-controller-manager": {
            **dict.fromkeys(logins, f"{PKI}/controller-manager.conf"),
            "authentication-skip-lookup": "true",
            "use-service-account-credentials": "true",
        },
    }
    containers = [
        {
            "name": tool,
            "image": f"registry.k8s.io/{tool}:v1.34.3",
            "command": [tool],
            "args": [f"--{flag}={value}" for flag, value in given.items()],
            "volumeMounts": [{"name": "etc-kubernetes-pki", "mountPath": PKI}],
        }
        for tool, given in flags.items()
    ]
    ready = {"path": "/readyz", "port": 6443, "scheme": "HTTPS"}
    containers[0]["readinessProbe"] = {"httpGet": ready, "periodSeconds": 1}
    sources = [
        {
            "secret": {
                "name": f"{name}-{part}",
                "items": [
                    {"key": key, "path": "etcd/" * ("datastore" in part) + key} for key in data
                ],
            }
        }
        for part, data in secrets.items()
    ]
    volumes = [
        {"name": "etc-kubernetes-pki", "projected": {"sources": sources}},
        {"name": "kamajis", "emptyDir": {}},
    ]
    return {"containers": containers, "volumes": volumes, "terminationGracePeriodSeconds": 5}


def metadata(tenant, component):
    """Of an object that Kamaji makes for it."""
    namespace, name, uid = (tenant["metadata"][field] for field in ("namespace", "name", "uid"))
    labels = {"project": "kamaji", "name": name, "component": component}
    owner = {"apiVersion": TENANT.api_version, "kind": TENANT.name, "name": name, "uid": uid}
    return {
        "namespace": namespace,
        "labels": {f"kamaji.clastix.io/{label}": value for label, value in labels.items()},
        "ownerReferences": [owner | {"controller": True, "blockOwnerDeletion": True}],
    }


def build(host, key, directory, deployment):
    """Returns how to reach it as super-admin."""
    hub, etcd, name = host.hangar.hub, host.etcd, key.partition("/")[2]
    manifest = tenant_manifest(key, 1, dataStore="default", deployment=deployment)
    manifest["metadata"]["finalizers"] = [FINALIZER, f"{FINALIZER}/soot"]
    tenant = hub.apply(TENANT, manifest)
    schema, user = tenant["metadata"]["uid"], f"{name}_user"
    for step in (
        f"user add {user} --no-password",
        f"role add {schema}",
        f"role grant-permission {schema} readwrite /{schema}/ /{schema}0",
        f"user grant-role {user} {schema}",
    ):
        assert etcd.ctl(*step.split()).returncode == 0

    selector = {"kamaji.clastix.io/name": name}

    def make(kind, resource):
        path = kind.path(key.partition("/")[0] + "/") + "?fieldManager=kamaji"
        return hub.send(Request("POST", path, json.dumps(resource).encode()))

    ports = [{"name": "kube-apiserver", "port": 6443, "targetPort": 6443}]
    service = make(
        SERVICE,
        SERVICE.new(key, metadata(tenant, "service"), spec={"selector": selector, "ports": ports}),
    )
    address = service["spec"]["clusterIP"]
    secrets = _secrets(host.hangar, directory, address, etcd, schema, user)
    for part, data in secrets.items():
        finalizers = {
            "finalizers": [f"{FINALIZER}/datastore-secret"] * (part == "datastore-config")
        }
        make(
            SECRET,
            SECRET.new(
                f"{key}-{part}", metadata(tenant, part) | finalizers, data=encode_data(data)
            ),
        )
    labels = selector | {
        "kamaji.clastix.io/component": "deployment",
        "component.kamaji.clastix.io/ca": "hash",
    }
    template = {"metadata": {"labels": labels}, "spec": _pod(name, secrets, address, etcd, schema)}
    spec = {"replicas": 1, "selector": {"matchLabels": selector}, "template": template}
    make(DEPLOYMENT, DEPLOYMENT.new(key, metadata(tenant, "deployment"), spec=spec))
    status = {
        "observedGeneration": 1,
        "controlPlaneEndpoint": f"{address}:6443",
        "certificates": {"ca": {"secretName": f"{name}-ca"}},
        "kubeconfig": {"admin": {"secretName": f"{name}-admin-kubeconfig"}},
        "kubernetesResources": {"version": {"version": "v1.34.3", "status": "Ready"}},
        "storage": {
            "driver": "etcd",
            "dataStoreName": "default",
            "setup": {"schema": schema, "user": user},
        },
    }
    hub.patch(TENANT, key, {"status": status}, part="/status")
    return kubeconfig.load(directory / "super-admin.conf")
