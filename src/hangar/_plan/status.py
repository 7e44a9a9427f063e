"""A tenant's status, built up during a pass on top of what it was."""

import copy
import hashlib
from collections.abc import Mapping

from hangar._api import names
from hangar._kube.objects import Object, dig, pruned
from hangar._plan import conditions, credentials, konnectivity
from hangar._plan.attendance import Entrance
from hangar._plan.conditions import Finding
from hangar._plan.planned import Planned
from hangar._support import clock
from hangar._support.address import Address
from hangar._support.errors import NotReady, Stalled, Waiting
from hangar._workload import Exposure, WorkloadStatus

_LIMITED = "WriteLimited"
_SECRET_PATHS = {
    credentials.CA: "certificates.ca",
    credentials.FRONT_PROXY_CA: "certificates.frontProxyCA",
    credentials.SERVICE_ACCOUNT_KEY: "certificates.sa",
    credentials.API_SERVER: "certificates.apiServer",
    credentials.KUBELET_CLIENT: "certificates.apiServerKubeletClient",
    credentials.FRONT_PROXY_CLIENT: "certificates.frontProxyClient",
    credentials.ADMIN: "kubeconfig.admin",
    credentials.CONTROLLER_MANAGER: "kubeconfig.controllerManager",
    credentials.SCHEDULER: "kubeconfig.scheduler",
    credentials.DATASTORE_CERTIFICATE: "storage.certificate",
    credentials.KONNECTIVITY_CERTIFICATE: "addons.konnectivity.certificate",
    credentials.KONNECTIVITY_KUBECONFIG: "addons.konnectivity.kubeconfig",
}


def checksum(data: Mapping[str, bytes]) -> str:
    return hashlib.sha256(b"\0".join(data[key] for key in sorted(data))).hexdigest()[:32]


def rollout_obstacle(key: str, workload: WorkloadStatus) -> NotReady | None:
    """What the replicas still lack, if anything."""
    if failing := workload.failing:
        is_full = "no space left" in str(failing.failure).lower()
        return Stalled(
            "ComponentFailing",
            f"{failing.name} keeps exiting: {failing.failure} "
            f"({'free some space' if is_full else 'correct its flags'}; "
            f"`hangar logs {key} {failing.name}` has more).",
        )
    if workload.failure:
        return Stalled("ReplicasFailing", workload.failure)
    if workload.rolled_out:
        return None if workload.desired else Waiting(names.STOPPED, "Stopped, with its data kept.")
    if not workload.desired:
        return Waiting("Stopping", "Waiting for the replicas to stop.")
    if workload.delay:
        return Waiting("Starting", workload.delay)
    current = [r for r in workload.replicas if r.updated and not r.retiring]
    for replica in current:
        for component in replica.components:
            if not component.ready:
                checks = f" (failing: {component.failing_checks})" * bool(component.failing_checks)
                return Waiting("Starting", f"Waiting for {component.name}{checks}.")
    if len(current) < workload.desired:
        return Waiting("Starting", "Waiting for the replicas to start.")
    return Waiting("RollingOut", "Waiting for the old replicas to stop.")


def _route(exposure: Exposure, name: str, port: int | None) -> Object | None:
    observed, entrance = exposure.observed.get(f"TLSRoute/{name}"), exposure.routed
    if observed is None or not entrance:
        return None
    parents, address = observed.get("parents", []), Address(entrance.host, port or entrance.port)
    accepted = any(
        (condition["type"], condition["status"]) == ("Accepted", "True")
        for parent in parents
        for condition in parent.get("conditions", [])
    )
    point = {
        "type": "Hostname",
        "value": address.host,
        "port": address.port,
        "urls": [address.url],
    }
    return {"parents": parents, "routeRef": {"name": name}, "accessPoints": [point] * accepted}


class StatusDraft:
    def __init__(self, resource: Object) -> None:
        self._resource = resource
        self._name = resource["metadata"]["name"]
        self._names = {"name": self._name, "namespace": resource["metadata"]["namespace"]}
        self._findings: dict[str, Finding | None] = {names.PAUSED: None}
        self._limited = dig(resource, "status.kubernetesResources.version.status") == _LIMITED
        self.status: Object = copy.deepcopy(resource.get("status", {}))

    def _section(self, path: str) -> Object:
        section = self.status
        for step in path.split("."):
            section = section.setdefault(step, {})
        return section

    def _stamped(self, path: str, **fields: object) -> None:
        section = self._section(path)
        if any(section.get(name) != value for name, value in fields.items()):
            section.update(fields, lastUpdate=clock.timestamp(clock.now()))

    def finding(self, condition: str, finding: Finding | None) -> None:
        self._findings[condition] = finding

    def endpoint(self, exposure: Exposure) -> None:
        self.status["controlPlaneEndpoint"] = str(exposure.address)
        service = self._names | exposure.observed.get(f"Service/{self._name}", {})
        ingress = exposure.observed.get(f"Ingress/{self._name}")
        proxy_port = exposure.side_ports.get(konnectivity.SERVER)
        sections = {
            "kubernetesResources.service": service | {"port": exposure.address.port},
            "kubernetesResources.ingress": ingress is not None and self._names | ingress,
            "kubernetesResources.gateway": _route(exposure, self._name, None),
            "addons.konnectivity.service": proxy_port and service | {"port": proxy_port},
            "addons.konnectivity.gateway": _route(
                exposure, f"{self._name}-konnectivity", proxy_port
            ),
        }
        for path, section in sections.items():
            parent, _, name = path.rpartition(".")
            self._section(parent).pop(name, None)
            self._section(parent).update({name: section} if section else {})

    def gateway(self, entrance: Entrance | None) -> None:
        self.status.pop("gateway", None)
        if entrance:
            self.status["gateway"] = {
                "endpoint": str(entrance.address),
                "caBundle": entrance.ca.decode(),
            }

    def placed(self, datastore: str) -> None:
        self._section("storage")["dataStoreName"] = datastore

    def storage(self, datastore: str, driver: str, schema: str, user: str, prefix: str) -> None:
        self._section("storage").pop("prefix", None)
        self._section("storage").update(pruned({"driver": driver, "prefix": prefix}))
        self.placed(datastore)
        digest = checksum({"schema": schema.encode(), "user": user.encode()})
        self._stamped("storage.setup", schema=schema, user=user, checksum=digest)

    def secrets(self, secrets: Mapping[str, credentials.Data]) -> None:
        for secret, data in secrets.items():
            fields = {"secretName": f"{self._name}-{secret}", "checksum": checksum(data)}
            if secret == credentials.DATASTORE_CONFIG:
                self._section("storage.config").update(fields)
            else:
                self._stamped(_SECRET_PATHS[secret], **fields)
        if credentials.DATASTORE_CERTIFICATE not in secrets:
            self._section("storage").pop("certificate", None)

    def kubeadm_config(self, name: str, data: Mapping[str, str]) -> None:
        digest = checksum({key: value.encode() for key, value in data.items()})
        self._stamped("kubeadmconfig", configmapName=name, checksum=digest)

    def joinable(self, digest: str) -> None:
        self._stamped("kubeadmPhase.bootstrapToken", checksum=digest)

    def egress(self, name: str, data: Mapping[str, str]) -> None:
        digest = checksum({key: value.encode() for key, value in data.items()})
        self._section("addons.konnectivity.configMap").update(name=name, checksum=digest)

    def addons(self, planned: Mapping[str, Planned]) -> None:
        for addon in ("coreDNS", "kubeProxy"):
            self._stamped(f"addons.{addon}", enabled=bool(planned[addon]))
        self._limited = bool(planned["writePermissions"])
        if not planned["konnectivity"]:
            self._section("addons")["konnectivity"] = {"enabled": False}
            return
        self._section("addons.konnectivity")["enabled"] = True
        fields = ("sa", "clusterrolebinding", "agent")
        for field, (kind, made) in zip(fields, planned["konnectivity"], strict=True):
            place = {n: v for n, v in made["metadata"].items() if n in ("name", "namespace")}
            mode = {"mode": kind.name} if field == "agent" else {}
            self._stamped(f"addons.konnectivity.{field}", **place, **mode)

    def ignored(self, remarks: Mapping[str, list[str]]) -> None:
        """`remarks` has, for each explanation, what it applies to."""
        message = " ".join(f"{why}: {', '.join(what)}." for why, what in remarks.items() if what)
        self._findings[names.FULLY_APPLIED] = (
            Finding(False, "SettingsIgnored", message)
            if message
            else Finding(True, names.FULLY_APPLIED, "Every setting takes effect.")
        )

    def planned(self, version: str, workload: WorkloadStatus) -> None:
        """Call once the Workload is the one that the spec asks for."""
        self.status["observedGeneration"] = self._resource["metadata"]["generation"]
        if workload.desired and workload.rolled_out:
            self._section("kubernetesResources.version")["version"] = f"v{version}"

    def finish(self, workload: WorkloadStatus, obstacle: NotReady | None) -> Object:
        active = [replica for replica in workload.replicas if not replica.retiring]
        self._stamped(
            "kubernetesResources.deployment",
            **self._names,
            **workload.details,
            selector=f"{names.NAME_LABEL}={self._name}",
            replicas=len(active),
            readyReplicas=workload.ready,
            availableReplicas=workload.ready,
            unavailableReplicas=max(workload.desired - workload.ready, 0),
            updatedReplicas=sum(replica.updated for replica in active),
            terminatingReplicas=len(workload.replicas) - len(active),
        )
        phase = self._phase(workload, obstacle)
        self._section("kubernetesResources.version")["status"] = phase
        for addon in ("coreDNS", "kubeProxy", "konnectivity"):
            self._section(f"addons.{addon}").setdefault("enabled", False)
        success = f"Serving at https://{self.status.get('controlPlaneEndpoint')}."
        findings = self._findings | conditions.readiness(obstacle, success)
        if workload.asleep and not (obstacle or workload.replicas):
            findings[names.READY] = Finding(True, names.ASLEEP, "The next connection wakes it.")
        self.status["conditions"] = conditions.updated(self._resource, findings)
        return self.status

    def _phase(self, workload: WorkloadStatus, obstacle: NotReady | None) -> str:
        installed = dig(self.status, "kubernetesResources.version.version", "").removeprefix("v")
        wanted = dig(self._resource, "spec.kubernetes.version", "").removeprefix("v")
        before = dig(self.status, "kubernetesResources.version.status", "Provisioning")
        if names.is_stopped(self._resource):
            return "NotReady" if workload.replicas else "Sleeping"
        if names.is_migrating({"status": self.status}) and not isinstance(obstacle, Stalled):
            return names.MIGRATING
        usable = _LIMITED if self._limited else "Ready"
        if obstacle is None:
            return usable
        if before == "Provisioning" or not installed:
            return "Provisioning"
        if not workload.ready:
            return "NotReady"
        if installed != wanted:
            return "Upgrading"
        # Cluster API takes this for "can be used", which holds all through a rollout.
        return (
            usable if before in ("Ready", "Upgrading", names.MIGRATING, _LIMITED) else "NotReady"
        )
