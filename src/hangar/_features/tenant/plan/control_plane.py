"""A tenant's Workload: its components and their flags."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from hangar._api import names
from hangar._api.addons import Addons, Konnectivity
from hangar._api.tenant import RESTART_ANNOTATION
from hangar._api.tenant_spec import TenantSpec
from hangar._binaries.catalog import minor_of
from hangar._features.tenant import credentials
from hangar._features.tenant.config import TenantConfig
from hangar._features.tenant.placement import Storage
from hangar._features.tenant.plan import kine, konnectivity, write_limits
from hangar._features.tenant.plan.pods import NO_SIDECARS, Sidecars, plan_pods
from hangar._kube.merge import difference
from hangar._kube.objects import pruned
from hangar._local_cluster import egress_socket
from hangar._pki import lineage
from hangar._storage.kine import program
from hangar._support import flags, yamltext
from hangar._support.address import LOOPBACK, Address
from hangar._support.digest import digest
from hangar._support.errors import invalid
from hangar._workload import (
    BIND_ADDRESS,
    GATE,
    SCRATCH_DIRECTORY,
    Component,
    Exposure,
    File,
    Port,
    Probe,
    Template,
    Tool,
    Workload,
    file_at,
    port_of,
)

API_SERVER = "kube-apiserver"
CONTROLLER_MANAGER = "kube-controller-manager"
SCHEDULER = "kube-scheduler"
CONTROLLER_MANAGER_PORT = 10257
SCHEDULER_PORT = 10259
OWN_API_SERVER = f"https://{LOOPBACK}:{port_of(GATE)}"

_MOUNTED = {
    credentials.CA: "",
    credentials.FRONT_PROXY_CA: "",
    credentials.SERVICE_ACCOUNT_KEY: "",
    credentials.API_SERVER: "",
    credentials.KUBELET_CLIENT: "",
    credentials.FRONT_PROXY_CLIENT: "",
    credentials.CONTROLLER_MANAGER: "",
    credentials.SCHEDULER: "",
    credentials.DATASTORE_CERTIFICATE: "etcd/",
    credentials.KONNECTIVITY_KUBECONFIG: "",
    credentials.KWOK: "",
}
_NEVER_MOUNTED = ("tls.crt", "tls.key", "front-proxy-ca.key", *lineage.KEYS)
_SIGNER = "ca-signer.crt"
_EGRESS = "egress-selector-configuration.yaml"
EGRESS_CONFIG_MAP = "konnectivity-egress-selector-configuration"


class Plan(NamedTuple):
    workload: Workload
    ignored_flags: list[str]


def _serving(port: str) -> dict[str, str]:
    return {
        "bind-address": BIND_ADDRESS,
        "secure-port": port_of(port),
        "tls-cert-file": file_at("apiserver.crt"),
        "tls-private-key-file": file_at("apiserver.key"),
        "client-ca-file": file_at("ca.crt"),
        "requestheader-client-ca-file": file_at("front-proxy-ca.crt"),
        "requestheader-allowed-names": credentials.AGGREGATOR,
    }


_REQUEST_HEADERS = {
    "requestheader-username-headers": "X-Remote-User",
    "requestheader-group-headers": "X-Remote-Group",
    "requestheader-extra-headers-prefix": "X-Remote-Extra-",
}


def _storage_flags(storage: Storage) -> dict[str, str]:
    if storage.kine_image:
        return {"etcd-servers": program.ADDRESS, "etcd-prefix": storage.prefix}
    return {
        "etcd-servers": ",".join(f"https://{endpoint}" for endpoint in storage.endpoints),
        "etcd-prefix": storage.prefix,
        "etcd-cafile": file_at("etcd/ca.crt"),
        "etcd-certfile": file_at("etcd/server.crt"),
        "etcd-keyfile": file_at("etcd/server.key"),
        # Compaction would reach into every tenant's history.
        "etcd-compaction-interval": "0",
    }


def _storage_gates(tenant: TenantConfig, storage: Storage, extra: Sequence[str]) -> Iterator[str]:
    if not storage.reports_progress:
        yield from flags.render(flags.NO_STREAMING_LISTS)
    # The watch cache hears only of an API server's compactions, not of etcd's own, so continue
    # tokens would never expire. An emulated version may not know the gate.
    on_by_default = minor_of(tenant.version) >= 34 and not flags.items(extra, "emulated-version")
    if on_by_default and not storage.kine_image:
        yield "--feature-gates=ListFromCacheSnapshot=false"


def _api_server(
    tenant: TenantConfig,
    exposure: Exposure,
    storage: Storage,
    extra: Sequence[str],
    more: Mapping[str, str],
    proxy_names: Sequence[str],
) -> flags.Merged:
    kubernetes = tenant.spec.kubernetes
    disabled = flags.items(extra, "disable-admission-plugins")
    enabled = dict.fromkeys([*kubernetes.admission_controllers, "NodeRestriction"])
    plugins = [name for name in enabled if name not in disabled]
    wiring = _serving(API_SERVER) | {
        "advertise-address": tenant.spec.network_profile.advertise_address or exposure.ip,
        # A replica's own port is not the endpoint's, so the manager publishes the endpoint.
        "endpoint-reconciler-type": "none",
        "service-cluster-ip-range": tenant.service_ranges,
        "enable-admission-plugins": ",".join(plugins),
        "kubelet-client-certificate": file_at("apiserver-kubelet-client.crt"),
        "kubelet-client-key": file_at("apiserver-kubelet-client.key"),
        "kubelet-preferred-address-types": ",".join(kubernetes.kubelet.preferred_address_types),
        "requestheader-allowed-names": ",".join(proxy_names),
        "proxy-client-cert-file": file_at("front-proxy-client.crt"),
        "proxy-client-key-file": file_at("front-proxy-client.key"),
        "service-account-key-file": file_at("sa.pub"),
        "service-account-signing-key-file": file_at("sa.key"),
        **_storage_flags(storage),
    }
    for_pods = tenant.for_nodes(tenant.advertised(exposure))
    defaults = {
        "allow-privileged": "true",
        "enable-bootstrap-token-auth": "true",
        "authorization-mode": "Node,RBAC",
        "service-account-issuer": "https://kubernetes.default.svc.cluster.local",
        "service-account-jwks-uri": f"{for_pods.url}/openid/v1/jwks",
        **_REQUEST_HEADERS,
        **flags.QUICK_SHUTDOWN,
    }
    wiring |= more
    if storage.overrides:
        wiring["etcd-servers-overrides"] = ",".join(
            f"{resource}#" + ";".join(f"https://{endpoint}" for endpoint in endpoints)
            for resource, endpoints in storage.overrides.items()
        )
    if egress_configuration(tenant):
        defaults["egress-selector-config-file"] = file_at(_EGRESS)
    # Gates add up, and the user's come later.
    return flags.merge(wiring, defaults, [*_storage_gates(tenant, storage, extra), *extra])


def _client_of_api_server(port: str, kubeconfig: str) -> dict[str, str]:
    return _serving(port) | {
        "kubeconfig": file_at(kubeconfig),
        "master": OWN_API_SERVER,
        "authentication-kubeconfig": file_at(kubeconfig),
        "authorization-kubeconfig": file_at(kubeconfig),
    }


_CLIENT_DEFAULTS = {
    "leader-elect": "true",
    "authentication-skip-lookup": "true",
    **_REQUEST_HEADERS,
}


def _controller_manager(
    tenant: TenantConfig, extra: Sequence[str], ca: credentials.Data, more: Mapping[str, str]
) -> flags.Merged:
    wiring = _client_of_api_server(CONTROLLER_MANAGER, "controller-manager.conf") | {
        "service-account-private-key-file": file_at("sa.key"),
        "service-cluster-ip-range": tenant.service_ranges,
    }
    defaults = _CLIENT_DEFAULTS | {
        "cluster-name": tenant.name,
        "controllers": "*,bootstrapsigner,tokencleaner",
        "use-service-account-credentials": "true",
        "root-ca-file": file_at("ca.crt"),
        "cluster-signing-cert-file": file_at(_SIGNER if lineage.TRUSTED in ca else "ca.crt"),
        "cluster-signing-key-file": file_at("ca.key"),
        "allocate-node-cidrs": "true",
        "cluster-cidr": tenant.pod_ranges,
        # The default is under /usr, and the controller-manager creates it.
        "flex-volume-plugin-dir": SCRATCH_DIRECTORY,
        # At the default of 20, making each controller's ServiceAccount takes seconds.
        "kube-api-qps": "200",
        "kube-api-burst": "400",
        **more,
    }
    return flags.merge(wiring, defaults, extra)


def _component(
    tenant: TenantConfig, name: str, args: tuple[str, ...], port: int, has_kms: bool
) -> Component:
    def probe(path: str) -> Probe:
        # With a certificate, so that probes survive --anonymous-auth=false.
        client = "apiserver-kubelet-client"
        return Probe(name, path, "ca.crt", f"{client}.crt", f"{client}.key")

    is_server = name == API_SERVER
    # While its KMS is down, an API server can still do nearly everything.
    ready = "/readyz?exclude=kms-providers" if has_kms else "/readyz"
    return Component(
        name=name,
        tool=Tool(name, tenant.version),
        args=args,
        env={"NO_PROXY": ",".join(tenant.unproxied)} if is_server and tenant.local_nodes else {},
        ports=(Port(name, port),),
        readiness=probe(ready if is_server else "/healthz"),
        startup=probe("/readyz") if is_server and has_kms else None,
        # A restart does not bring a datastore back.
        liveness=probe("/livez?exclude=etcd" if is_server else "/healthz"),
        after=None if is_server else API_SERVER,
    )


def egress_configuration(tenant: TenantConfig) -> dict[str, str]:
    """The file, if any, that has the API server reach its cluster through a proxy."""
    if tenant.spec.addons.konnectivity:
        protocol, socket = "GRPC", konnectivity.SOCKET
    elif tenant.local_nodes:
        protocol, socket = "HTTPConnect", str(egress_socket(tenant.local_nodes.cluster_id))
    else:
        return {}
    connection = {"proxyProtocol": protocol, "transport": {"uds": {"udsName": socket}}}
    configuration = {
        "apiVersion": "apiserver.k8s.io/v1beta1",
        "kind": "EgressSelectorConfiguration",
        "egressSelections": [{"name": "cluster", "connection": connection}],
    }
    return {_EGRESS: yamltext.dump(configuration)}


def _files(tenant: TenantConfig, secrets: Mapping[str, credentials.Data]) -> tuple[File, ...]:
    mounted = [
        File(directory + key, content, source=(f"{tenant.name}-{secret}", key))
        for secret, directory in _MOUNTED.items()
        for key, content in sorted(secrets.get(secret, {}).items())
        if key not in _NEVER_MOUNTED
    ]
    if bundle := secrets.get(credentials.CA, {}).get(lineage.TRUSTED):
        mounted = [replace(f, name=_SIGNER) if f.name == "ca.crt" else f for f in mounted]
        source = f"{tenant.name}-{credentials.CA}", lineage.TRUSTED
        mounted.append(File("ca.crt", bundle, source))
    egress = [
        File(key, text.encode(), (f"{tenant.name}-{EGRESS_CONFIG_MAP}", key), from_config_map=True)
        for key, text in egress_configuration(tenant).items()
    ]
    if endpoint := secrets.get(credentials.DATASTORE_CONFIG, {}).get(program.ENDPOINT):
        source = f"{tenant.name}-{credentials.DATASTORE_CONFIG}", program.ENDPOINT
        mounted.append(File(kine.ENDPOINT_FILE, endpoint, source))
    return (*mounted, *egress)


# Every manifest needs a serviceType, and any endpoint is as good as a ClusterIP.
_DEFAULTS = replace(TenantSpec.plain(), addons=Addons(konnectivity=Konnectivity()))


def _cluster_options(tenant: TenantConfig) -> tuple[str, ...]:
    spec = difference(_DEFAULTS.to_dict(), tenant.spec.to_dict())
    control_plane, profile = spec.get("controlPlane", {}), spec.get("networkProfile", {})
    options = {
        f"spec.controlPlane.{section}.{field}": value
        for section in ("deployment", "service")
        for field, value in control_plane.get(section, {}).items()
        if field not in ("replicas", "extraArgs")
    }
    for field in ("ingress", "gateway"):
        options[f"spec.controlPlane.{field}"] = control_plane.get(field)
    for field in ("allowAddressAsExternalIP", "loadBalancerClass", "loadBalancerSourceRanges"):
        options[f"spec.networkProfile.{field}"] = profile.get(field)
    proxy = ((spec.get("addons") or {}).get("konnectivity") or {}).get("server", {})
    for field in ("image", "version", "resources", "securityContext"):
        options[f"spec.addons.konnectivity.server.{field}"] = proxy.get(field)
    if not tenant.requested_address:
        options["spec.networkProfile.port"] = profile.get("port")
        options["spec.addons.konnectivity.server.port"] = proxy.get("port")
    return tuple(pruned(options))


def without_effect(tenant: TenantConfig, storage: Storage) -> dict[str, list[str]]:
    """The fields in use that no runtime honours, by explanation."""
    deployment = tenant.spec.control_plane.deployment
    for_kine = {
        "extraArgs.kine": deployment.extra_args.kine,
        "resources.kine": deployment.resources.kine,
        "additionalContainers[kine]": any(
            container.get("name") == "kine" for container in deployment.additional_containers
        ),
    }
    unlimited = write_limits.blocked(tenant.resource) and not write_limits.is_possible(
        tenant.settled_version
    )
    return {
        "No effect on etcd": [
            f"spec.controlPlane.deployment.{f}"
            for f in for_kine
            if for_kine[f] and not storage.kine_image
        ],
        "Needs Kubernetes 1.30 or newer": ["spec.writePermissions"] * bool(unlimited),
    }


def plan_control_plane(
    tenant: TenantConfig,
    exposure: Exposure,
    storage: Storage,
    secrets: Mapping[str, credentials.Data],
    sidecars: Sidecars = NO_SIDECARS,
    proxy_names: Sequence[str] = (credentials.AGGREGATOR,),
    egress: Sequence[Address] = (),
) -> Plan:
    extra, proxy = tenant.spec.control_plane.deployment.extra_args, tenant.spec.addons.konnectivity
    given = extra.to_dict()
    given |= {"konnectivity": proxy.server.extra_args} if proxy else {}
    for field, arguments in given.items():
        if any("\0" in argument for argument in arguments):
            raise invalid(f"The extraArgs for {field} hold a NUL character. Remove it.")
    scheduler_wiring = _client_of_api_server(SCHEDULER, "scheduler.conf")
    scheduler_defaults = {**_CLIENT_DEFAULTS, **sidecars.defaults.get(SCHEDULER, {})}
    merged = {
        API_SERVER: _api_server(
            tenant, exposure, storage, extra.api_server, sidecars.flags, proxy_names
        ),
        CONTROLLER_MANAGER: _controller_manager(
            tenant,
            extra.controller_manager,
            secrets.get(credentials.CA, {}),
            sidecars.defaults.get(CONTROLLER_MANAGER, {}),
        ),
        SCHEDULER: flags.merge(scheduler_wiring, scheduler_defaults, extra.scheduler),
    }
    ports = {
        API_SERVER: exposure.internal.port,
        CONTROLLER_MANAGER: CONTROLLER_MANAGER_PORT,
        SCHEDULER: SCHEDULER_PORT,
    }
    components = [
        _component(tenant, name, merged[name].args, ports[name], bool(sidecars.components))
        for name in merged
    ]
    if restarted := tenant.resource.annotations.get(RESTART_ANNOTATION):
        components[0] = replace(
            components[0], env=components[0].env | {"RESTART": digest(restarted)}
        )
    components = [*sidecars.components, *components, *sidecars.clients]
    if proxy:
        merged[konnectivity.SERVER] = konnectivity.server_flags(tenant, proxy)
        # First, so that it stops last.
        components.insert(0, konnectivity.server(proxy, merged[konnectivity.SERVER].args))
    if storage.kine_image:
        tls_files = secrets.get(credentials.DATASTORE_CERTIFICATE, {})
        merged[kine.NAME] = kine.merged_flags(tls_files, extra.kine)
        components.insert(0, kine.component(merged[kine.NAME].args))
    advertised = tenant.advertised(exposure)
    for_nodes = tenant.for_nodes(advertised)
    workload = Workload(
        name=names.tenant_workload(tenant.key),
        template=Template(
            tuple(components), _files(tenant, secrets) + sidecars.files, serving_port=API_SERVER
        ),
        replicas=tenant.replicas,
        also_at=None if for_nodes == advertised else for_nodes.host,
        on_cluster=replace(
            plan_pods(tenant, components, storage.kine_image or "", sidecars),
            egress=tuple(egress),
        ),
        cluster_options=_cluster_options(tenant),
    )
    ignored = [f"{flag} for {name}" for name in merged for flag in merged[name].ignored]
    return Plan(workload, ignored)
