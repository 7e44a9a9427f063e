"""What `kubeadm init` would leave inside a cluster for `kubeadm join`."""

import copy
import ipaddress
import json
from typing import Any

import jsonpatch

from hangar._api.common import JsonPatch
from hangar._binaries.catalog import minor_of
from hangar._features.tenant.config import TenantConfig
from hangar._features.tenant.credentials import ADMINS_GROUP, KUBELET_CLIENT_USER
from hangar._kube import bootstrap_token, kubeconfig, objects
from hangar._kube.objects import Object
from hangar._kube.planned import Planned, binding, get_rule, group, make, readable, user
from hangar._support import yamltext
from hangar._support.address import Address
from hangar._support.errors import invalid
from hangar._workload import Exposure

CRI_SOCKET = "unix:///run/containerd/containerd.sock"
CLUSTER_INFO = "kube-public/cluster-info"
AUTHENTICATION = "kube-system/extension-apiserver-authentication"
"""From which aggregated API servers learn whom to trust. An API server only ever adds to it."""

_NODES = group("system:nodes")
_JOINING = group(bootstrap_token.GROUP)
_MAX_PATCHES, _MAX_BYTES, _MAX_PARTS = 128, 32 * 1024, 96
_PKI = "/etc/kubernetes/pki"
_CSR_ROLES = "system:certificates.k8s.io:certificatesigningrequests"


def _api_version(tenant: TenantConfig) -> str:
    return "kubeadm.k8s.io/" + ("v1beta4" if minor_of(tenant.version) >= 31 else "v1beta3")


def _cluster_configuration(tenant: TenantConfig, endpoint: Address) -> Object:
    return {
        "apiVersion": _api_version(tenant),
        "kind": "ClusterConfiguration",
        "clusterName": tenant.name,
        "kubernetesVersion": f"v{tenant.version}",
        "controlPlaneEndpoint": str(endpoint),
        "certificatesDir": _PKI,
        "imageRepository": tenant.spec.control_plane.deployment.registry_settings.registry,
        "networking": {
            "dnsDomain": tenant.spec.network_profile.cluster_domain,
            "podSubnet": tenant.pod_ranges,
            "serviceSubnet": tenant.service_ranges,
        },
    }


def kubelet_configuration(tenant: TenantConfig) -> Object:
    config = _plain_kubelet_configuration(tenant)
    for number, step in enumerate(tenant.spec.kubernetes.kubelet.configuration_json_patches):
        try:
            text = json.dumps(config := _patched(config, step))
        except (
            jsonpatch.JsonPatchException,
            jsonpatch.JsonPointerException,
            RecursionError,
            TypeError,
        ) as error:
            raise invalid(
                f"spec.kubernetes.kubelet.configurationJSONPatches[{number}] cannot {step.op} "
                f"{step.path!r}. Correct it."
            ) from error
        if (
            number >= _MAX_PATCHES
            or len(text) > _MAX_BYTES
            or text.count("{") + text.count("[") > _MAX_PARTS
        ):
            raise invalid(
                f"spec.kubernetes.kubelet.configurationJSONPatches may have {_MAX_PATCHES} steps, "
                f"and give {_MAX_BYTES // 1024} KiB in {_MAX_PARTS} mappings and lists. Cut it."
            )
    return config


def _patched(config: Object, step: JsonPatch) -> Object:
    """Patches are written for a file with every default in it, and ours leaves those out."""
    operation = step.to_dict()
    *parents, last = jsonpatch.JsonPointer(step.path).parts or [""]
    holder: Any = (padded := copy.deepcopy(config))
    for part in parents:
        empty: object = [] if last == "-" and part is parents[-1] else {}
        holder = holder.setdefault(part, empty) if isinstance(holder, dict) else None
    if step.path and isinstance(holder, dict) and last not in holder:
        if step.op == "remove":
            return config
        operation |= {"op": "add"} if step.op == "replace" else {}
    if not isinstance(patched := jsonpatch.apply_patch(padded, [operation]), dict):
        raise TypeError
    return patched


def _plain_kubelet_configuration(tenant: TenantConfig) -> Object:
    # Only what must be said: a kubelet refuses defaults that come from a newer version.
    return {
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "authentication": {
            "anonymous": {"enabled": False},
            "webhook": {"enabled": True},
            "x509": {"clientCAFile": f"{_PKI}/ca.crt"},
        },
        "authorization": {"mode": "Webhook"},
        "cgroupDriver": tenant.spec.kubernetes.kubelet.cgroupfs or "systemd",
        "clusterDNS": tenant.dns_addresses,
        "clusterDomain": tenant.spec.network_profile.cluster_domain,
        "healthzBindAddress": "127.0.0.1",
        "healthzPort": 10248,
        "rotateCertificates": True,
        "staticPodPath": "/etc/kubernetes/manifests",
    }


def hub_config_map(tenant: TenantConfig, endpoint: Address) -> dict[str, str]:
    """The data of Kamaji's `<name>-kubeadmconfig`."""
    init = {
        "apiVersion": _api_version(tenant),
        "kind": "InitConfiguration",
        "localAPIEndpoint": {"advertiseAddress": endpoint.host, "bindPort": endpoint.port},
    }
    return {
        "InitConfiguration": json.dumps(init),
        "ClusterConfiguration": json.dumps(_cluster_configuration(tenant, endpoint)),
    }


def join_configuration(
    tenant: TenantConfig, endpoint: Address, node: str, token: str, ca_hash: str
) -> str:
    discovery = {"apiServerEndpoint": str(endpoint), "token": token, "caCertHashes": [ca_hash]}
    return yamltext.dump(
        {
            "apiVersion": _api_version(tenant),
            "kind": "JoinConfiguration",
            "discovery": {"bootstrapToken": discovery},
            "nodeRegistration": {"name": node, "criSocket": CRI_SOCKET},
        }
    )


def _published(key: str, field: str, content: Object, role: str, *readers: Object) -> Planned:
    """A ConfigMap, and the right to read it."""
    config_map = make(objects.CONFIG_MAP, key, data={field: yamltext.dump(content)})
    return [*config_map, *readable(key, role, *readers)]


def _kubernetes_endpoint(endpoint: Address | None) -> Planned:
    """What the `kubernetes` Service leads to. It may not lead to loopback."""
    if not endpoint:
        return []
    address = ipaddress.ip_address(endpoint.host)
    reachable = not (address.is_loopback or address.is_link_local)
    ports = [{"name": "https", "port": endpoint.port, "protocol": "TCP"}]
    return [
        *make(
            objects.ENDPOINT_SLICE,
            "default/kubernetes",
            {"labels": {"kubernetes.io/service-name": "kubernetes"}},
            addressType=f"IPv{address.version}",
            endpoints=[{"addresses": [str(address)], "conditions": {"ready": True}}] * reachable,
            ports=ports,
        ),
        # Older controllers still read this one.
        *make(
            objects.ENDPOINTS,
            "default/kubernetes",
            {"labels": {"endpointslice.kubernetes.io/skip-mirror": "true"}},
            subsets=[{"addresses": [{"ip": str(address)}], "ports": ports}] * reachable,
        ),
    ]


def plan_bootstrap(tenant: TenantConfig, exposure: Exposure, ca: bytes) -> Planned:
    endpoint = tenant.for_nodes(tenant.advertised(exposure))
    cluster_info = {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [kubeconfig.cluster_entry("", kubeconfig.Access(endpoint.url, ca))],
    }
    return [
        *binding(ADMINS_GROUP, "cluster-admin", group(ADMINS_GROUP)),
        # In every version, so that it is there when an upgrade takes that user's group away.
        *binding(
            "kubeadm:apiserver-kubelet-client",
            "system:kubelet-api-admin",
            user(KUBELET_CLIENT_USER),
        ),
        *_published(
            CLUSTER_INFO,
            "kubeconfig",
            cluster_info,
            "kubeadm:bootstrap-signer-clusterinfo",
            user("system:anonymous"),
        ),
        *_published(
            "kube-system/kubeadm-config",
            "ClusterConfiguration",
            _cluster_configuration(tenant, endpoint),
            "kubeadm:nodes-kubeadm-config",
            _JOINING,
            _NODES,
        ),
        *_published(
            "kube-system/kubelet-config",
            "kubelet",
            kubelet_configuration(tenant),
            "kubeadm:kubelet-config",
            _NODES,
            _JOINING,
        ),
        *make(objects.CLUSTER_ROLE, "kubeadm:get-nodes", rules=get_rule("nodes")),
        *binding("kubeadm:get-nodes", "kubeadm:get-nodes", _JOINING),
        *binding("kubeadm:kubelet-bootstrap", "system:node-bootstrapper", _JOINING),
        *binding("kubeadm:node-autoapprove-bootstrap", f"{_CSR_ROLES}:nodeclient", _JOINING),
        *binding(
            "kubeadm:node-autoapprove-certificate-rotation", f"{_CSR_ROLES}:selfnodeclient", _NODES
        ),
        *_kubernetes_endpoint(tenant.for_pods(exposure)),
    ]
