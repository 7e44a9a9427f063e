"""TenantControlPlane: its spec, and the rules that compare it with what came before."""

from typing import Annotated, Literal, get_args

from pydantic import ConfigDict, Field

from hangar._api.addons import Addons
from hangar._api.control_plane import ControlPlane
from hangar._api.names import TENANT_NAME
from hangar._api.network import NetworkProfile
from hangar._api.schema import AnyValue, Model, rules
from hangar._api.tenant_status import TenantStatus

_DefaultAdmission = Literal[
    "CertificateApproval",
    "CertificateSigning",
    "CertificateSubjectRestriction",
    "DefaultIngressClass",
    "DefaultStorageClass",
    "DefaultTolerationSeconds",
    "LimitRanger",
    "MutatingAdmissionWebhook",
    "NamespaceLifecycle",
    "PersistentVolumeClaimResize",
    "Priority",
    "ResourceQuota",
    "RuntimeClass",
    "ServiceAccount",
    "StorageObjectInUseProtection",
    "TaintNodesByCondition",
    "ValidatingAdmissionWebhook",
]
DEFAULT_ADMISSION = get_args(_DefaultAdmission)
OptionalAdmission = Literal[
    "AlwaysAdmit",
    "AlwaysDeny",
    "AlwaysPullImages",
    "DenyEscalatingExec",
    "DenyExecOnPrivileged",
    "DenyServiceExternalIPs",
    "EventRateLimit",
    "ExtendedResourceToleration",
    "ImagePolicyWebhook",
    "LimitPodHardAntiAffinityTopology",
    "NamespaceAutoProvision",
    "NamespaceExists",
    "NodeRestriction",
    "OwnerReferencesPermissionEnforcement",
    "PersistentVolumeLabel",
    "PodNodeSelector",
    "PodSecurity",
    "PodSecurityPolicy",
    "PodTolerationRestriction",
    "SecurityContextDeny",
]

AddressType = Literal["Hostname", "InternalIP", "ExternalIP", "InternalDNS", "ExternalDNS"]


class JsonPatch(Model):
    op: Literal["add", "remove", "replace", "move", "copy", "test"]
    path: str
    from_: str | None = Field(default=None, alias="from")
    value: AnyValue = None


class Kubelet(Model):
    """How the API server reaches kubelets, and what joining nodes are told."""

    preferred_address_types: list[AddressType] = Field(
        ["InternalIP", "ExternalIP", "Hostname"],
        min_length=1,
        json_schema_extra={"x-kubernetes-list-type": "set"},
    )
    cgroupfs: Literal["systemd", "cgroupfs"] | None = None
    configuration_json_patches: list[JsonPatch] | None = Field(
        default=None, alias="configurationJSONPatches"
    )


class Kubernetes(Model):
    version: str = Field(
        description="A full version, such as v1.34.3.",
        max_length=64,
        json_schema_extra=rules(
            (
                r"self.matches('^v?1[.][0-9]{1,4}[.][0-9]{1,4}(-[0-9A-Za-z.-]{1,40})?$')",
                "write a full Kubernetes version, such as v1.34.3; `hangar tools list` has more",
            )
        ),
    )
    kubelet: Kubelet
    admission_controllers: list[Literal[_DefaultAdmission, OptionalAdmission]] = Field(
        list(DEFAULT_ADMISSION), description="NodeRestriction is always added."
    )


class DataStoreOverride(Model):
    resource: str | None = None
    data_store: str | None = None


class WritePermissions(Model):
    block_creation: bool | None = None
    block_update: bool | None = None
    block_deletion: bool | None = None


Identifier = Annotated[
    str,
    Field(
        max_length=63,
        json_schema_extra=rules(
            (
                "self.matches('^[A-Za-z0-9][A-Za-z0-9_-]*$')",
                "use only letters, digits, _ and -, and start with a letter or digit",
            ),
            ("self == oldSelf", "cannot be changed; create another tenant instead"),
        ),
    ),
]


def _cluster_domain(spec: str) -> str:
    return f"(has({spec}.networkProfile) ? {spec}.networkProfile.clusterDomain : 'cluster.local')"


def _network_has(spec: str, field: str) -> str:
    return f"(has({spec}.networkProfile) && has({spec}.networkProfile.{field}))"


def _is_load_balancer(spec: str) -> str:
    return f"{spec}.controlPlane.service.serviceType == 'LoadBalancer'"


class TenantSpec(Model):
    model_config = ConfigDict(
        json_schema_extra=rules(
            *(
                (f"!has(oldSelf.{field}) || has(self.{field})", f"{field} cannot be removed")
                for field in ("dataStore", "dataStoreSchema", "dataStoreUsername")
            ),
            *(
                (
                    f"!{_network_has('self', field)} || {_is_load_balancer('self')}",
                    f"networkProfile.{field} needs the serviceType LoadBalancer",
                )
                for field in ("loadBalancerClass", "loadBalancerSourceRanges")
            ),
            (
                f"!({_is_load_balancer('self')} && {_is_load_balancer('oldSelf')}) || "
                f"{_network_has('self', 'loadBalancerClass')} == "
                f"{_network_has('oldSelf', 'loadBalancerClass')}",
                "loadBalancerClass cannot be added or removed while the type is LoadBalancer",
            ),
            (
                f"{_cluster_domain('self')} == {_cluster_domain('oldSelf')}",
                "networkProfile.clusterDomain cannot be changed; create another tenant instead",
            ),
        )
    )

    control_plane: ControlPlane
    kubernetes: Kubernetes
    network_profile: NetworkProfile = Field(default_factory=NetworkProfile)
    addons: Addons = Field(default_factory=Addons)
    data_store: str | None = Field(
        default=None, description="The DataStore. Changing it migrates the tenant."
    )
    data_store_schema: Identifier | None = Field(
        default=None, description="The tenant's key prefix or database; random if not given."
    )
    data_store_username: Identifier | None = Field(
        default=None, description="The tenant's user in the datastore; random if not given."
    )
    data_store_overrides: list[DataStoreOverride] | None = None
    write_permissions: WritePermissions | None = None


# Against the version that has run, not the one last asked for: a mistyped upgrade can be taken
# back, and two quick edits cannot skip a version.
_INSTALLED = "oldSelf.status.kubernetesResources.version.version"
_NO_UPGRADE = (
    "!has(self.spec) || !has(oldSelf.spec) || "
    "self.spec.kubernetes.version == oldSelf.spec.kubernetes.version || !has(oldSelf.status) || "
    "!has(oldSelf.status.kubernetesResources) || "
    f"!has(oldSelf.status.kubernetesResources.version) || !has({_INSTALLED})"
)
_MINOR_STEP = f"int(self.spec.kubernetes.version.split('.')[1]) - int({_INSTALLED}.split('.')[1])"


def _matches_setup(field: str, part: str) -> tuple[str, str]:
    in_use = f"oldSelf.status.storage.setup.{part}"
    return (
        f"!has(self.spec) || !has(self.spec.{field}) || !has(oldSelf.spec) || "
        f"has(oldSelf.spec.{field}) || !has(oldSelf.status) || !has(oldSelf.status.storage) || "
        f"!has(oldSelf.status.storage.setup) || !has({in_use}) || self.spec.{field} == {in_use}",
        f"spec.{field} cannot be chosen once the tenant has one; create another tenant instead",
    )


class TenantControlPlane(Model):
    """A Kubernetes control plane: an API server, a controller-manager and a scheduler."""

    model_config = ConfigDict(
        json_schema_extra=rules(
            (
                f"self.metadata.name.matches('^{TENANT_NAME}$')",
                "the name must be at most 63 lower-case letters, digits and dashes, "
                "start with a letter and not end with a dash",
            ),
            (
                f"{_NO_UPGRADE} || {_MINOR_STEP} <= 1",
                "spec.kubernetes.version cannot skip a minor version: upgrade one at a time, "
                "and let each run",
            ),
            (
                f"{_NO_UPGRADE} || {_MINOR_STEP} >= 0",
                "spec.kubernetes.version cannot go back a minor version: "
                "create another tenant for the older one",
            ),
            _matches_setup("dataStoreSchema", "schema"),
            _matches_setup("dataStoreUsername", "user"),
        )
    )

    spec: TenantSpec | None = None
    status: TenantStatus | None = None
