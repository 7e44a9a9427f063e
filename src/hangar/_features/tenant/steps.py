"""The steps that every tenant needs, from its spec to its running replicas."""

import dataclasses

from msgspec.structs import replace

from hangar._api.tenant import FINALIZER, PAUSE_ANNOTATION, PAUSED, RESTART_ANNOTATION
from hangar._api.tenant_status import ConfigMapStatus, KubeadmConfig
from hangar._features.tenant import credentials, status
from hangar._features.tenant.config import TenantConfig
from hangar._features.tenant.plan import control_plane, kubeadm
from hangar._features.tenant.plan.control_plane import EGRESS_CONFIG_MAP
from hangar._features.tenant.plan.service import plan_service
from hangar._features.tenant.secrets import KUBEADM_CONFIG
from hangar._features.tenant.state import TenantState
from hangar._features.tenant.status import checksum, stamped
from hangar._kube.model import Condition
from hangar._pki.certificates import YEAR
from hangar._support import clock
from hangar._support.address import Address
from hangar._support.errors import Waiting

_KAMAJIS_FINALIZER = f"{FINALIZER}/soot"
_KUBELETS = Address("", 10250)


async def read_spec(state: TenantState) -> None:
    """Stopping comes first, as it must work even if the rest of the spec is wrong."""
    if state.stopped or state.tenant.is_stopped:
        await state.runtime.stop(state.tenant.workload_name)
    state.config = TenantConfig.of(state.tenant, state.local_nodes, state.stopped)
    kubeadm.kubelet_configuration(state.config)  # A bad patch shows now, and not once it runs.


async def expose(state: TenantState) -> None:
    """It precedes the certificates, which name the endpoint."""
    service = plan_service(state.config, sleeps=bool(state.idle_seconds))
    state.exposure = await state.runtime.expose(state.tenant.workload_name, service)
    status.set_endpoint(state.tenant, state.exposure)


async def ensure_authorities(state: TenantState) -> None:
    await state.secrets.ensure_roots(state.config.key_algorithm)
    state.ignored["Only leaf certificates are rotated, so not"] = state.secrets.unrotated_roots


async def issue_certificates(state: TenantState) -> None:
    leaves = await state.secrets.plan_leaves(state.config, state.exposure, state.placement)
    await state.secrets.write_leaves(leaves)
    state.requeue(
        (min(leaves.renewal_times, default=clock.now() + YEAR) - clock.now()).total_seconds()
    )
    status.set_secrets(state.tenant, state.secrets.data)


async def plan_workload(state: TenantState) -> None:
    config, storage = state.config, state.placement.storage
    if config.spec.addons.konnectivity:
        selector = control_plane.egress_configuration(config)
        name = await state.secrets.ensure_config_map(EGRESS_CONFIG_MAP, selector)
        status.konnectivity_of(state.tenant).config_map = ConfigMapStatus(name, checksum(selector))
    else:
        state.egress.add(_KUBELETS)
    workload, left_out = control_plane.plan_control_plane(
        config,
        state.exposure,
        storage,
        state.secrets.data,
        state.sidecars,
        state.proxy_names,
        sorted(state.egress),
    )
    state.workload = replace(workload, yields=state.yields)
    state.ignored = (
        state.runtime.ignored(workload)
        | control_plane.without_effect(config, storage)
        | {"Flags that only Hangar sets, left out of extraArgs": left_out}
        | state.ignored
    )


async def report_ignored(state: TenantState) -> None:
    status.set_ignored(state.tenant, state.ignored)


async def run_workload(state: TenantState) -> None:
    tenant, config = state.tenant, state.config
    if not state.waits_to_roll:
        await state.runtime.apply(state.workload)
    data = kubeadm.hub_config_map(config, config.advertised(state.exposure))
    name = await state.secrets.ensure_config_map(KUBEADM_CONFIG, data)
    tenant.status.kubeadmconfig = stamped(
        tenant.status.kubeadmconfig, KubeadmConfig(checksum(data), configmap_name=name)
    )
    tenant.status.observed_generation = tenant.metadata.generation
    replicas = state.replicas
    if replicas.desired and replicas.rolled_out:
        tenant.status.kubernetes_resources.version.version = f"v{config.version}"
        state.config = dataclasses.replace(config, settled_version=config.version)
    if state.is_up_to_date and not replicas.asleep:
        tenant.status.restarted_at = tenant.annotations.get(RESTART_ANNOTATION, "")
    if any(replica.retiring for replica in replicas.replicas):
        state.requeue(30)  # A replica on a dead node stops counting without a word.
    state.obstacle = status.rollout_obstacle(tenant.key, replicas)


async def delete_unused_secrets(state: TenantState) -> None:
    """Only after the roll, as the old replicas have them mounted."""
    secrets = state.secrets
    if state.replicas.rolled_out and not state.tenant.spec.addons.konnectivity:
        await secrets.delete(credentials.KONNECTIVITY_LEAVES, [EGRESS_CONFIG_MAP])
    has_tls = credentials.DATASTORE_CERTIFICATE in secrets.data
    if state.is_up_to_date and not (has_tls or state.tenant.migration):
        await secrets.delete([credentials.DATASTORE_CERTIFICATE])


async def report_pause(state: TenantState) -> None:
    if not state.tenant.is_handing_back:
        message = f"Nothing is done for it until the annotation {PAUSE_ANNOTATION} is gone."
        state.tenant.set_condition(Condition.of(PAUSED, True, PAUSED, message))
        await state.hub.update_status(state.tenant)


async def remove_workload(state: TenantState) -> None:
    if not await state.runtime.remove(state.tenant.workload_name):
        raise Waiting("Deleting", "Waiting for the replicas to stop.", retry_after=30)


async def delete_secrets(state: TenantState) -> None:
    await state.secrets.delete_all()
    await state.hub.set_finalizer(state.tenant, _KAMAJIS_FINALIZER, present=False)
