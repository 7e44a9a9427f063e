"""The spec of a TenantControlPlane."""

from typing import Annotated, Literal, Self, get_args

from msgspec import field

from hangar._api.addons import Addons
from hangar._api.common import JsonPatch
from hangar._api.control_plane import ControlPlane, ServiceSettings
from hangar._api.network import NetworkProfile
from hangar._api.schema import SET, Schema
from hangar._kube.model import Model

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


_ADDRESS_TYPES: list[AddressType] = ["InternalIP", "ExternalIP", "Hostname"]


class Kubelet(Model):
    """How the API server reaches kubelets, and what joining nodes are told."""

    preferred_address_types: Annotated[
        list[AddressType], Schema(default=_ADDRESS_TYPES, minItems=1, **SET)
    ] = field(default_factory=_ADDRESS_TYPES.copy)
    cgroupfs: Literal["systemd", "cgroupfs"] | None = None
    configuration_json_patches: list[JsonPatch] = field(
        default=[], name="configurationJSONPatches"
    )


KubernetesVersion = Annotated[
    str,
    Schema(
        (
            r"self.matches('^v?1[.][0-9]{1,4}[.][0-9]{1,4}(-[0-9A-Za-z.-]{1,40})?$')",
            "write a full Kubernetes version, such as v1.34.3; `hangar tools list` has more",
        ),
        maxLength=64,
        description="A full version, such as v1.34.3.",
    ),
]


class Kubernetes(Model):
    version: KubernetesVersion
    kubelet: Kubelet
    admission_controllers: Annotated[
        list[Literal[_DefaultAdmission, OptionalAdmission]],
        Schema(default=list(DEFAULT_ADMISSION), description="NodeRestriction is always added."),
    ] = field(default_factory=lambda: list(DEFAULT_ADMISSION))


class DataStoreOverride(Model):
    resource: str = ""
    data_store: str = ""


class WritePermissions(Model):
    block_creation: bool = False
    block_update: bool = False
    block_deletion: bool = False


Identifier = Annotated[
    str,
    Schema(
        (
            "self.matches('^[A-Za-z0-9][A-Za-z0-9_-]*$')",
            "use only letters, digits, _ and -, and start with a letter or digit",
        ),
        ("self == oldSelf", "cannot be changed; create another tenant instead"),
        maxLength=63,
    ),
]


def _cluster_domain(spec: str) -> str:
    return f"(has({spec}.networkProfile) ? {spec}.networkProfile.clusterDomain : 'cluster.local')"


def _network_has(spec: str, name: str) -> str:
    return f"(has({spec}.networkProfile) && has({spec}.networkProfile.{name}))"


def _is_load_balancer(spec: str) -> str:
    return f"{spec}.controlPlane.service.serviceType == 'LoadBalancer'"


class TenantSpec(Model):
    RULES = (
        *(
            (f"!has(oldSelf.{name}) || has(self.{name})", f"{name} cannot be removed")
            for name in ("dataStore", "dataStoreSchema", "dataStoreUsername")
        ),
        *(
            (
                f"!{_network_has('self', name)} || {_is_load_balancer('self')}",
                f"networkProfile.{name} needs the serviceType LoadBalancer",
            )
            for name in ("loadBalancerClass", "loadBalancerSourceRanges")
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

    control_plane: ControlPlane
    kubernetes: Kubernetes
    network_profile: NetworkProfile = field(default_factory=NetworkProfile)
    addons: Addons = field(default_factory=Addons)
    data_store: Annotated[
        str, Schema(description="The DataStore. Changing it migrates the tenant.")
    ] = ""
    data_store_schema: Annotated[
        Identifier, Schema(description="The tenant's key prefix or database. By default, random.")
    ] = ""
    data_store_username: Annotated[
        Identifier, Schema(description="The tenant's user in the datastore. By default, random.")
    ] = ""
    data_store_overrides: list[DataStoreOverride] = []
    write_permissions: WritePermissions = field(default_factory=WritePermissions)

    @classmethod
    def plain(cls, version: str = "") -> Self:
        return cls(ControlPlane(ServiceSettings("ClusterIP")), Kubernetes(version, Kubelet()))
