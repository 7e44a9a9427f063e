"""CoreDNS and kube-proxy, under the names that kubeadm gives them."""

from hangar._api import names
from hangar._api.addons import ImageAddon
from hangar._binaries.catalog import release_of
from hangar._features.tenant.config import TenantConfig
from hangar._features.tenant.plan import konnectivity, write_limits
from hangar._kube import bootstrap_token, objects
from hangar._kube.objects import Kind, Object
from hangar._kube.planned import Planned, binding, group, make, readable
from hangar._local_cluster import image_name
from hangar._support import flags, yamltext
from hangar._support.address import Address
from hangar._support.digest import digest
from hangar._workload import Exposure

MANAGED = {f"{names.HANGAR}/addon": "true"}

_UPSTREAM = "registry.k8s.io"
_LINUX = {"kubernetes.io/os": "linux"}
_PROXY_FILES = "/var/lib/kube-proxy"
METRICS_API = "v1beta1.metrics.k8s.io"

OBJECTS: dict[str, list[tuple[Kind, str]]] = {
    "coreDNS": [
        (objects.SERVICE_ACCOUNT, "kube-system/coredns"),
        (objects.CLUSTER_ROLE, "system:coredns"),
        (objects.CLUSTER_ROLE_BINDING, "system:coredns"),
        (objects.CONFIG_MAP, "kube-system/coredns"),
        (objects.SERVICE, "kube-system/kube-dns"),
        (objects.DEPLOYMENT, "kube-system/coredns"),
    ],
    "kubeProxy": [
        (objects.SERVICE_ACCOUNT, "kube-system/kube-proxy"),
        (objects.CLUSTER_ROLE_BINDING, "kubeadm:node-proxier"),
        (objects.ROLE, "kube-system/kube-proxy"),
        (objects.ROLE_BINDING, "kube-system/kube-proxy"),
        (objects.CONFIG_MAP, "kube-system/kube-proxy"),
        (objects.DAEMON_SET, "kube-system/kube-proxy"),
    ],
    "konnectivity": konnectivity.OBJECTS,
    "writePermissions": write_limits.OBJECTS,
    "metricsAPI": [
        (objects.SERVICE, "kube-system/hangar-metrics"),
        (objects.API_SERVICE, METRICS_API),
    ],
}
"""In the order in which they are made. So while any of an add-on is there, the first is."""


def is_ours(resource: Object) -> bool:
    return objects.includes(objects.labels_of(resource), MANAGED)


def managed(planned: Planned) -> Planned:
    for _, resource in planned:
        resource["metadata"]["labels"] = resource["metadata"].get("labels", {}) | MANAGED
    return planned


def _account(name: str) -> Object:
    return {"kind": "ServiceAccount", "name": name, "namespace": "kube-system"}


def is_built_here(tenant: TenantConfig, addon: ImageAddon | None) -> bool:
    return bool(tenant.local_nodes and addon and not (addon.image_repository or addon.image_tag))


def _image(tenant: TenantConfig, addon: ImageAddon, own: str, upstream: str, tag: str) -> Object:
    if is_built_here(tenant, addon):
        return {"image": own, "imagePullPolicy": "Never"}
    repository = addon.image_repository or _UPSTREAM
    # As for kubeadm, only the upstream registry has CoreDNS in a directory of its own.
    path = upstream if repository == _UPSTREAM else upstream.rpartition("/")[2]
    image = f"{repository}/{path}:{addon.image_tag or tag}"
    return {"image": image, "imagePullPolicy": "IfNotPresent"}


def _pods(label: str, account: str, container: Object, config: object, **spec: object) -> Object:
    """The selector and template. A changed `config` replaces the pods."""
    return {
        "selector": {"matchLabels": {"k8s-app": label}},
        "template": {
            "metadata": {
                "labels": {"k8s-app": label},
                "annotations": {f"{names.HANGAR}/configuration": digest(config)},
            },
            "spec": {
                "serviceAccountName": account,
                "nodeSelector": _LINUX,
                "containers": [{"name": account, **container}],
                **spec,
            },
        },
    }


def _corefile(tenant: TenantConfig) -> str:
    # On this machine the wait would only slow down `hangar stop`.
    health = "health" if tenant.local_nodes else "health {\n        lameduck 5s\n    }"
    domain = tenant.spec.network_profile.cluster_domain
    return f"""\
.:53 {{
    errors
    {health}
    ready
    prometheus :9153
    kubernetes {domain} in-addr.arpa ip6.arpa {{
        pods insecure
        ttl 30
        fallthrough in-addr.arpa ip6.arpa
    }}
    import /etc/coredns-custom/*.override
    forward . /etc/resolv.conf {{
        max_concurrent 1000
    }}
    cache 30 {{
        denial 1024 1 1
    }}
    loop
    loadbalance
    reload
}}
import /etc/coredns-custom/*.server
"""


def _dns_container(
    tenant: TenantConfig, addon: ImageAddon, ports: list[Object], endpoint: Address
) -> Object:
    # Local nodes start it together with kube-proxy, so the `kubernetes` Service comes too late.
    direct = [
        {"name": f"KUBERNETES_SERVICE_{name.upper()}", "value": str(value)}
        for name, value in endpoint._asdict().items()
    ]
    tag = f"v{release_of(tenant.settled_version).coredns}"
    own = image_name("coredns", tenant.local_nodes.coredns if tenant.local_nodes else "")
    return _image(tenant, addon, own, "coredns/coredns", tag) | {
        "env": direct if tenant.local_nodes else [],
        "args": ["-conf", "/etc/coredns/Corefile"],
        "ports": [
            {"name": port["name"], "containerPort": port["port"], "protocol": port["protocol"]}
            for port in ports
        ],
        "resources": {
            "requests": {"cpu": "100m", "memory": "70Mi"},
            "limits": {"memory": "170Mi"},
        },
        "readinessProbe": {
            "httpGet": {"path": "/ready", "port": 8181},
            "periodSeconds": 1,
            "failureThreshold": 10,
        },
        "livenessProbe": {
            "httpGet": {"path": "/health", "port": 8080},
            "initialDelaySeconds": 60,
            "timeoutSeconds": 5,
            "failureThreshold": 5,
        },
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"], "add": ["NET_BIND_SERVICE"]},
        },
        "volumeMounts": [
            {"name": "config-volume", "mountPath": "/etc/coredns", "readOnly": True},
            {"name": "custom", "mountPath": "/etc/coredns-custom", "readOnly": True},
        ],
    }


def _core_dns(tenant: TenantConfig, addon: ImageAddon, endpoint: Address) -> Planned:
    labels = {"k8s-app": "kube-dns"}
    ports: list[Object] = [
        {"name": name, "port": port, "targetPort": port, "protocol": protocol}
        for name, port, protocol in (
            ("dns", 53, "UDP"),
            ("dns-tcp", 53, "TCP"),
            ("metrics", 9153, "TCP"),
        )
    ]
    reading = {"verbs": ["list", "watch"]}
    rules = [
        {
            "apiGroups": [""],
            "resources": ["endpoints", "services", "pods", "namespaces"],
            **reading,
        },
        {"apiGroups": ["discovery.k8s.io"], "resources": ["endpointslices"], **reading},
    ]
    apart = {"labelSelector": {"matchLabels": labels}, "topologyKey": "kubernetes.io/hostname"}
    pods = _pods(
        "kube-dns",
        "coredns",
        _dns_container(tenant, addon, ports, endpoint),
        config=None,  # It reloads by itself.
        priorityClassName="system-cluster-critical",
        dnsPolicy="Default",
        affinity={
            "podAntiAffinity": {
                "preferredDuringSchedulingIgnoredDuringExecution": [
                    {"weight": 100, "podAffinityTerm": apart}
                ]
            }
        },
        tolerations=[
            {"key": "CriticalAddonsOnly", "operator": "Exists"},
            {"key": "node-role.kubernetes.io/control-plane", "effect": "NoSchedule"},
        ],
        volumes=[
            {"name": "config-volume", "configMap": {"name": "coredns"}},
            {"name": "custom", "configMap": {"name": "coredns-custom", "optional": True}},
        ],
    )
    addresses = list({":" in ip: ip for ip in reversed(tenant.dns_addresses)}.values())
    addresses.sort(key=tenant.dns_addresses.index)
    service = {
        "selector": labels,
        "ports": ports,
        "clusterIP": addresses[0],
        "clusterIPs": addresses,
        "ipFamilyPolicy": "SingleStack" if len(addresses) == 1 else "PreferDualStack",
    }
    service_metadata = {
        "labels": labels
        | {"kubernetes.io/cluster-service": "true", "kubernetes.io/name": "CoreDNS"},
        "annotations": {"prometheus.io/port": "9153", "prometheus.io/scrape": "true"},
    }
    replicas = 1 if tenant.local_nodes and tenant.local_nodes.replicas < 2 else 2
    return [
        *make(objects.SERVICE_ACCOUNT, "kube-system/coredns"),
        *make(objects.CLUSTER_ROLE, "system:coredns", rules=rules),
        *binding("system:coredns", "system:coredns", _account("coredns")),
        *make(objects.CONFIG_MAP, "kube-system/coredns", data={"Corefile": _corefile(tenant)}),
        *make(objects.SERVICE, "kube-system/kube-dns", service_metadata, spec=service),
        *make(
            objects.DEPLOYMENT,
            "kube-system/coredns",
            {"labels": labels},
            spec=pods | {"replicas": replicas},
        ),
    ]


def _proxy_files(tenant: TenantConfig, endpoint: Address) -> dict[str, str]:
    configuration: Object = {
        "apiVersion": "kubeproxy.config.k8s.io/v1alpha1",
        "kind": "KubeProxyConfiguration",
        "clientConnection": {"kubeconfig": f"{_PROXY_FILES}/kubeconfig.conf"},
        "clusterCIDR": tenant.pod_ranges,
        "bindAddress": "::" if tenant.service_networks[0].version == 6 else "0.0.0.0",
    }
    if tenant.local_nodes:
        configuration |= {
            "mode": tenant.local_nodes.kube_proxy_mode,
            "featureGates": flags.feature_gates(
                tenant.spec.control_plane.deployment.extra_args.api_server
            ),
            "conntrack": {"maxPerCore": 0},  # That limit is the whole machine's.
        }
    secrets = "/var/run/secrets/kubernetes.io/serviceaccount"
    entries = {
        "cluster": {"server": endpoint.url, "certificate-authority": f"{secrets}/ca.crt"},
        "user": {"tokenFile": f"{secrets}/token"},
        "context": {"cluster": "default", "user": "default"},
    }
    kubeconfig: Object = {"apiVersion": "v1", "kind": "Config", "current-context": "default"}
    kubeconfig |= {
        f"{name}s": [{"name": "default", name: entry}] for name, entry in entries.items()
    }
    return {
        "config.conf": yamltext.dump(configuration),
        "kubeconfig.conf": yamltext.dump(kubeconfig),
    }


def _kube_proxy(tenant: TenantConfig, addon: ImageAddon, endpoint: Address) -> Planned:
    key, version, files = (
        "kube-system/kube-proxy",
        tenant.settled_version,
        _proxy_files(tenant, endpoint),
    )
    container = _image(
        tenant, addon, image_name("kube-proxy", version), "kube-proxy", f"v{version}"
    )
    container |= {
        "command": [
            "/usr/local/bin/kube-proxy",
            f"--config={_PROXY_FILES}/config.conf",
            "--hostname-override=$(NODE_NAME)",
        ],
        "env": [{"name": "NODE_NAME", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}}],
        "securityContext": {"privileged": True},
        "volumeMounts": [
            {"name": "kube-proxy", "mountPath": _PROXY_FILES},
            {"name": "xtables-lock", "mountPath": "/run/xtables.lock"},
            {"name": "lib-modules", "mountPath": "/lib/modules", "readOnly": True},
        ],
    }
    pods = _pods(
        "kube-proxy",
        "kube-proxy",
        container,
        config=files,
        priorityClassName="system-node-critical",
        hostNetwork=True,
        tolerations=[{"operator": "Exists"}],
        volumes=[
            {"name": "kube-proxy", "configMap": {"name": "kube-proxy"}},
            {
                "name": "xtables-lock",
                "hostPath": {"path": "/run/xtables.lock", "type": "FileOrCreate"},
            },
            {"name": "lib-modules", "hostPath": {"path": "/lib/modules"}},
        ],
    )
    return [
        *make(objects.SERVICE_ACCOUNT, key),
        *binding("kubeadm:node-proxier", "system:node-proxier", _account("kube-proxy")),
        *readable(key, "kube-proxy", group(bootstrap_token.GROUP)),
        *make(objects.CONFIG_MAP, key, {"labels": {"app": "kube-proxy"}}, data=files),
        *make(objects.DAEMON_SET, key, {"labels": {"k8s-app": "kube-proxy"}}, spec=pods),
    ]


def plan_addons(tenant: TenantConfig, exposure: Exposure) -> dict[str, Planned]:
    """What comes and goes with a field of the spec. One that is not asked for has no objects."""
    asked, endpoint = tenant.spec.addons, tenant.for_nodes(tenant.advertised(exposure))
    planned = {
        "coreDNS": _core_dns(tenant, asked.core_dns, endpoint) if asked.core_dns else [],
        "kubeProxy": _kube_proxy(tenant, asked.kube_proxy, endpoint) if asked.kube_proxy else [],
        "konnectivity": konnectivity.plan_agents(tenant, exposure),
        "writePermissions": write_limits.plan_write_limits(tenant),
    }
    return {name: managed(items) for name, items in planned.items()}
