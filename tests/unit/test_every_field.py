"""No field of the CRD is dropped in silence, on either runtime."""

import asyncio
import copy
from functools import reduce

import pytest

from hangar._api.tenant import Tenant
from hangar._features.tenant import credentials
from hangar._features.tenant.config import TenantConfig
from hangar._features.tenant.placement import Storage
from hangar._features.tenant.plan import control_plane, kubeadm
from hangar._features.tenant.plan.addons import plan_addons
from hangar._features.tenant.plan.service import plan_service
from hangar._kube.merge import merged
from hangar._manager.manifests import crds
from hangar._runtime.kubernetes import deployment
from hangar._runtime.kubernetes.exposure import exposure_of
from hangar._runtime.process import ProcessRuntime
from hangar._support.address import Address
from hangar._workload import Exposure

from harness import tenant_manifest

SCHEMA = crds()[0]["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"]
ROOTS = {name: root.complete(root.create(None)) for name, root in credentials.ROOTS.items()}
ROOTS[credentials.KONNECTIVITY_KUBECONFIG] = {"konnectivity-server.conf": b""}

# They act on etcd and not on the plan. The behaviour suite has them, for both runtimes.
IN_THE_DATASTORE = (
    *("dataStore", "dataStoreSchema", "dataStoreUsername"),
    *("dataStoreOverrides[].resource", "dataStoreOverrides[].dataStore"),
)
ON_ETCD = Storage(["etcd:2379"], "/schema")
FOR_KINE = ("controlPlane.deployment.extraArgs.kine", "controlPlane.deployment.resources.kine")

PATCH = "kubernetes.kubelet.configurationJSONPatches"
BALANCED = {"controlPlane": {"service": {"serviceType": "LoadBalancer"}}}
# What has to be there for a field to mean anything, by the start of its path.
SURROUNDINGS = {
    "addons.coreDNS.": {"addons": {"coreDNS": {}}},
    "addons.kubeProxy.": {"addons": {"kubeProxy": {}}},
    "addons.konnectivity.": {"addons": {"konnectivity": {"server": {"port": 8132}}}},
    "addons.konnectivity.agent.replicas": {
        "addons": {"konnectivity": {"agent": {"mode": "Deployment"}}}
    },
    "controlPlane.ingress.": {"controlPlane": {"ingress": {"hostname": "a.test"}}},
    "controlPlane.gateway.": {"controlPlane": {"gateway": {"hostname": "a.test"}}},
    "controlPlane.service.additionalPorts": {
        "controlPlane": {
            "service": {"additionalPorts": [{"name": "a", "port": 1, "targetPort": 1}]}
        }
    },
    "controlPlane.service.allocate": BALANCED,
    "networkProfile.loadBalancer": BALANCED,
    "networkProfile.allowAddress": {"networkProfile": {"address": "10.1.1.1"}},
    PATCH: {
        "kubernetes": {
            "kubelet": {
                "configurationJSONPatches": [
                    {"op": "add", "path": "/a", "value": 1, "from": "/kind"}
                ]
            }
        }
    },
    f"{PATCH}[].from": {
        "kubernetes": {
            "kubelet": {
                "configurationJSONPatches": [{"op": "copy", "path": "/a", "from": "/kind"}]
            }
        }
    },
}
# For fields that the schema alone gives no valid value for, by their last name.
VALUES = {
    "address": "10.2.2.2",
    "advertiseAddress": "10.2.2.2",
    "dnsServiceIPs": ["10.96.0.99"],
    "from": "/apiVersion",
    "op": "copy",
    "path": "/b",
    "version": "v1.34.9",
    "cgroupfs": "cgroupfs",
    "clusterDomain": "other.test",
    "podCidr": "10.50.0.0/16",
    "serviceCidr": "10.50.0.0/16",
    "podCidrs": ["10.50.0.0/16"],
    "serviceCidrs": ["10.50.0.0/16"],
}


def fields(schema, path=""):
    inner = schema.get("items", schema)
    if "properties" not in inner:
        yield path, schema
    for name, field in inner.get("properties", {}).items():
        yield from fields(field, f"{path}{'[]' * ('items' in schema)}.{name}".lstrip("."))


def example(schema):
    if "enum" in schema:
        return schema["enum"][-1]
    if schema.get("type") == "array":
        return [example(schema["items"])]
    return {"integer": 7, "boolean": True, "object": {"key": "text"}}.get(
        schema.get("type"), "text"
    )


FIELDS = {path: schema for path, schema in fields(SCHEMA) if path not in IN_THE_DATASTORE}


def without_and_with(path):
    manifest = merged(tenant_manifest("t", 2), {"metadata": {"uid": "uid"}})
    parts = [{"spec": part} for start, part in SURROUNDINGS.items() if path.startswith(start)]
    before = reduce(merged, parts, manifest)
    *parents, name = path.split(".")
    holder = (after := copy.deepcopy(before))["spec"]
    for step in parents:
        holder = holder[step[:-2]][0] if step.endswith("[]") else holder.setdefault(step, {})
    holder[name] = VALUES.get(name, example(FIELDS[path]))
    return [TenantConfig.of(Tenant.parse(one)) for one in (before, after)]


def planned(tenant, exposure):
    workload = control_plane.plan_control_plane(tenant, exposure, ON_ETCD, ROOTS).workload
    inside = kubeadm.plan_bootstrap(tenant, exposure, b"ca"), plan_addons(tenant, exposure)
    return workload, (inside, credentials.serving_hosts(tenant, exposure))


def on_kubernetes(tenant):
    service = plan_service(tenant)
    allocated = {"spec": {"clusterIPs": ["10.0.0.1"]}}
    allocated["status"] = {"loadBalancer": {"ingress": [{"ip": "10.0.0.2"}]}}
    exposure = asyncio.run(exposure_of(service, [merged(service.objects[0], allocated)]))
    workload, rest = planned(tenant, exposure)
    rendered, budget = deployment.render(tenant.key, workload)
    # It changes with the plan, whether or not the pod does.
    del rendered["spec"]["template"]["metadata"]["annotations"][deployment.REVISION]
    return service.objects, rendered, budget, rest


def as_processes(tenant):
    """What runs, and the paths that status reports."""
    service = plan_service(tenant)
    address = Address(service.host, service.port) if service.host else Address("127.0.0.1", 20001)
    sides = service.side_ports if service.host else dict.fromkeys(service.side_ports, 20002)
    workload, rest = planned(
        tenant, Exposure(address, address, address, address.host, side_ports=sides)
    )
    components = [(c.tool, c.args, c.env) for c in workload.template.components]
    remarks = ProcessRuntime(None, None).ignored(workload) | control_plane.without_effect(
        tenant, ON_ETCD
    )
    reported = [path for paths in remarks.values() for path in paths]
    return (components, workload.template.files, workload.replicas, rest), reported


@pytest.mark.parametrize("path", FIELDS)
def test_it_has_an_effect_on_kubernetes(path):
    before, after = without_and_with(path)
    if path in FOR_KINE:
        assert f"spec.{path}" in control_plane.without_effect(after, ON_ETCD)["No effect on etcd"]
    else:
        assert on_kubernetes(before) != on_kubernetes(after)


@pytest.mark.parametrize("path", FIELDS)
def test_processes_use_it_or_report_it(path):
    (before, _), (after, reported) = map(as_processes, without_and_with(path))
    assert before != after or any(
        f"spec.{path.replace('[]', '')}.".startswith(f"{r}.") for r in reported
    )


def test_plans_differ_only_when_specs_do():
    (one, _), (other, _) = (without_and_with("addons.konnectivity.agent.mode") for _ in range(2))
    assert on_kubernetes(one) == on_kubernetes(other)
    assert as_processes(one) == as_processes(other) == (as_processes(one)[0], [])
