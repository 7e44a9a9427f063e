"""What a spare runs, and which tenants can take it over."""

from collections.abc import Mapping

from msgspec.structs import replace

from hangar._api import names
from hangar._api.tenant import FREEZE_ANNOTATION, PROTECTED_ANNOTATION, SLEEP_ANNOTATION, Tenant
from hangar._api.tenant_spec import TenantSpec
from hangar._features.sleep.plan import freezable
from hangar._features.tenant import credentials
from hangar._features.tenant.config import TenantConfig
from hangar._features.tenant.credentials import Data, Leaves
from hangar._features.tenant.placement import Placement
from hangar._features.tenant.plan.control_plane import plan_control_plane
from hangar._kube.model import ObjectMeta
from hangar._storage.base import SPARE
from hangar._workload import Exposure, Template, Workload

_HARMLESS = (FREEZE_ANNOTATION, SLEEP_ANNOTATION, PROTECTED_ANNOTATION)
_ROOT_FILES = ("ca.crt", "ca.key", "front-proxy-ca.crt", "sa.key", "sa.pub")


def config_for(version: str) -> TenantConfig:
    spec = TenantSpec.plain(f"v{version}")
    deployment = replace(spec.control_plane.deployment, replicas=1)
    spec.control_plane = replace(spec.control_plane, deployment=deployment)
    return TenantConfig.of(Tenant(ObjectMeta.of(SPARE.key), spec))


def new_roots() -> dict[str, Data]:
    return {part: root.complete(root.create(None)) for part, root in credentials.ROOTS.items()}


def plan_spare(
    name: str,
    config: TenantConfig,
    exposure: Exposure,
    placement: Placement,
    roots: Mapping[str, Data],
) -> Workload:
    signer, user = placement.driver.authority, placement.account.user
    leaves = credentials.plan_leaves(Leaves(config, {}), exposure, roots, signer, user)
    planned = plan_control_plane(config, exposure, placement.storage, {**roots, **leaves.wanted})
    return replace(freezable(planned.workload), name=name, yields=True)


def is_plain(tenant: Tenant, version: str) -> bool:
    """Whether it asks for nothing but what a spare of that version is."""
    own = (f"{names.HANGAR}/", f"{names.KAMAJI}/")
    asks_more = any(name.startswith(own) and name not in _HARMLESS for name in tenant.annotations)
    return not asks_more and replace(tenant.spec, data_store="") == config_for(version).spec


def is_equivalent(running: Template, wanted: Template) -> bool:
    """Whether they differ only in the certificates that the same CAs have signed, and in the
    cluster's name, which a controller-manager without a cloud provider does not use."""

    def essence(template: Template) -> object:
        components = [
            replace(one, args=tuple(a for a in one.args if not a.startswith("--cluster-name=")))
            for one in template.components
        ]
        files = {one.name: one.name in _ROOT_FILES and one.content for one in template.files}
        return replace(template, components=tuple(components), files=()), files

    return essence(running) == essence(wanted)
