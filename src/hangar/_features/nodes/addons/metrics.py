"""metrics-server, and the APIService that leads to it."""

from hangar._binaries.catalog import METRICS_SERVER
from hangar._features.nodes.addons.pods import NAMESPACE, account, deployment, rule
from hangar._features.simulated_nodes.resource import NOT_SIMULATED
from hangar._features.tenant.config import TenantConfig
from hangar._features.tenant.plan.addons import METRICS_API, managed
from hangar._kube import objects
from hangar._kube.planned import Planned, binding, make
from hangar._local_cluster import METRICS_HOST
from hangar._support import flags
from hangar._workload import Tool

ADDON = "metrics-server"
TOOL = Tool(ADDON, METRICS_SERVER.default_version)
NAME = "hangar-metrics-server"
KEY = f"{NAMESPACE}/{NAME}"
_PORT = 10250


def can_be_on_demand(tenant: TenantConfig) -> bool:
    """Whether the API server's calls reach the egress socket, which answers until it runs."""
    arguments = tenant.spec.control_plane.deployment.extra_args.api_server
    given = {flags.flag_name(argument) for argument in arguments}
    reroutes = given & {"egress-selector-config-file", "enable-aggregator-routing"}
    return not (reroutes or tenant.spec.addons.konnectivity)


def api(tenant: TenantConfig) -> Planned:
    """Like upstream's, it does not verify metrics-server, whose certificate is self-signed."""
    target = "hangar-metrics" if can_be_on_demand(tenant) else NAME
    spec = {
        "group": "metrics.k8s.io",
        "version": "v1beta1",
        "groupPriorityMinimum": 100,
        "versionPriority": 100,
        "insecureSkipTLSVerify": True,
        "service": {"namespace": NAMESPACE, "name": target, "port": 443},
    }
    alias = {"type": "ExternalName", "externalName": METRICS_HOST}
    return managed(
        [
            *make(objects.SERVICE, f"{NAMESPACE}/hangar-metrics", spec=alias),
            *make(objects.API_SERVICE, METRICS_API, spec=spec),
        ]
    )


def server(trust: str) -> Planned:
    """It reads the CA once, so a new `trust` replaces its pod."""
    settings = {
        "cert-dir": "/tmp",
        "secure-port": str(_PORT),
        "metric-resolution": "10s",
        "kubelet-request-timeout": "8s",
        "kubelet-preferred-address-types": "InternalIP",
        "kubelet-use-node-status-port": "true",
        "kubelet-certificate-authority": "/var/run/secrets/kubernetes.io/serviceaccount/ca.crt",
        "node-selector": NOT_SIMULATED,
    }
    probe = {"httpGet": {"scheme": "HTTPS", "path": "/readyz", "port": _PORT}}
    container = {
        "args": list(flags.render(settings)),
        "env": [{"name": "TRUSTED_CAS", "value": trust}],
        "readinessProbe": probe | {"periodSeconds": 2, "failureThreshold": 15},
    }
    rules = [rule("", "nodes/metrics", "get"), rule("", "nodes pods")]
    viewers = {"labels": {"rbac.authorization.k8s.io/aggregate-to-view": "true"}}
    service = {"selector": {"k8s-app": NAME}, "ports": [{"port": 443, "targetPort": _PORT}]}
    return managed(
        [
            *make(objects.SERVICE_ACCOUNT, KEY),
            *make(objects.CLUSTER_ROLE, NAME, rules=rules),
            *binding(NAME, NAME, account(NAME)),
            *binding(f"{NAME}:auth-delegator", "system:auth-delegator", account(NAME)),
            *binding(KEY, "extension-apiserver-authentication-reader", account(NAME)),
            *make(
                objects.CLUSTER_ROLE,
                f"{NAME}:reader",
                viewers,
                rules=[rule("metrics.k8s.io", "nodes pods")],
            ),
            *make(objects.SERVICE, KEY, spec=service),
            *deployment(NAME, TOOL, container),
        ]
    )
