"""What the manager keeps inside a tenant: kubeadm's objects, the add-ons and the write limits."""

import json
import re
import time
from collections import defaultdict
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from hangar._api.tenant import Tenant
from hangar._api.tenant_status import Checksummed, KubeadmPhase
from hangar._controller.hub import HubClient
from hangar._controller.watches import spec_changed
from hangar._features.tenant import credentials, status
from hangar._features.tenant.client import connect
from hangar._features.tenant.installing import ensure_addon, ensure_object
from hangar._features.tenant.plan import control_plane, kubeadm
from hangar._features.tenant.plan.addons import OBJECTS, plan_addons
from hangar._features.tenant.plan.kubeadm import AUTHENTICATION
from hangar._features.tenant.state import TenantState
from hangar._features.tenant.status import checksum, stamped
from hangar._kube import objects
from hangar._kube.client import Client
from hangar._kube.models import ConfigMap, Lease, LeaseSpec, ServiceAccount
from hangar._kube.planned import Planned
from hangar._kube.verbs import ApiError
from hangar._pki import lineage
from hangar._support.errors import Waiting
from hangar._support.tasks import together
from hangar._workload import WorkloadStatus

_ALLOWED_NAMES = "requestheader-allowed-names"
_LIMITS = "writePermissions"
_KAMAJIS_WEBHOOK = "kamaji-write-permissions"


class _Wanted(NamedTuple):
    objects: Planned
    addons: dict[str, Planned]
    adopted: bool
    proxy_names: tuple[str, ...]
    """Empty until all replicas agree on them."""
    spec: object
    """So that any change to the tenant has everything repaired at once."""

    def repair_seconds(self, workload: WorkloadStatus) -> float:
        # Kamaji's API servers take the `kubernetes` endpoint along when they stop.
        if self.adopted and not all(replica.updated for replica in workload.replicas):
            return 0.5
        # A tenant's administrator can delete the policy, and gains little by it.
        return 10 if self.addons[_LIMITS] else 60


@dataclass
class _Done:
    wanted: _Wanted | None = None
    repaired_at: float = 0
    processes: object = None
    has_service_account: bool = False


class Bootstrap:
    """It remembers what it has done, so that most reconciles do not call the tenant at all."""

    def __init__(self) -> None:
        self._done: defaultdict[str, _Done] = defaultdict(_Done)

    async def forget(self, key: str) -> None:
        self._done.pop(key, None)

    async def repair(self, hub: HubClient, key: str) -> None:
        """At once, after a reset has put back what was there before."""
        self._done[key].wanted = None
        hub.requeue(Tenant, key)

    async def ensure(self, state: TenantState) -> None:
        if not state.takes_requests:
            return
        tenant, config = state.tenant, state.config
        addons = plan_addons(config, state.exposure) | state.addons
        trusted = lineage.trusted(state.secrets.data[credentials.CA])
        wanted = _Wanted(
            kubeadm.plan_bootstrap(config, state.exposure, trusted),
            # What would roll the add-ons' pods waits too.
            {_LIMITS: addons[_LIMITS]} if state.waits_to_roll else addons,
            tenant.is_adopted,
            state.proxy_names if state.is_up_to_date else (),
            spec_changed(tenant),
        )
        state.requeue(wanted.repair_seconds(state.replicas))
        await _converge(state, wanted, self._done[tenant.key])
        status.set_addons(tenant, addons)
        before = phase.bootstrap_token if (phase := tenant.status.kubeadm_phase) else None
        joinable = Checksummed(checksum({"objects": repr(wanted.objects)}))
        tenant.status.kubeadm_phase = KubeadmPhase(stamped(before, joinable))


async def _converge(state: TenantState, wanted: _Wanted, done: _Done) -> None:
    workload = state.replicas
    processes = [c.started_at for r in workload.replicas for c in r.components]
    restarted = processes != done.processes
    began = time.monotonic()
    due = began >= done.repaired_at + wanted.repair_seconds(workload) * 0.95
    due &= state.changed_at >= done.repaired_at  # A needless look would thaw it.
    repair = due or wanted != done.wanted or (restarted and wanted.adopted)
    await_account = workload.rolled_out and not done.has_service_account
    if not (repair or restarted or await_account):
        return
    async with connect(state.hub, state.runtime, state.tenant.key) as client:
        if restarted:
            await together(
                _release_dead_lease(client, name, workload)
                for name in (control_plane.CONTROLLER_MANAGER, control_plane.SCHEDULER)
            )
        if repair:
            await _repair(client, wanted)
            done.wanted, done.repaired_at = wanted, began
        done.processes = processes
        if await_account:
            await _await_default_service_account(client)
            await _ensure_addon(client, _LIMITS, wanted.addons[_LIMITS])
            done.has_service_account = True


async def _repair(client: Client, wanted: _Wanted) -> None:
    limits = wanted.addons[_LIMITS]
    # They would keep a new tenant from getting its default ServiceAccount.
    if not limits or await client.read(ServiceAccount, "default/default"):
        await _ensure_addon(client, _LIMITS, limits)
    if wanted.adopted and await client.get(objects.ADMISSION_WEBHOOK, _KAMAJIS_WEBHOOK):
        # It calls Kamaji, and would refuse everything once that is gone.
        await client.delete(objects.ADMISSION_WEBHOOK, _KAMAJIS_WEBHOOK)
    await together(ensure_object(client, *item) for item in wanted.objects)
    await together(_ensure_addon(client, *a) for a in wanted.addons.items() if a[0] != _LIMITS)
    if wanted.proxy_names and (published := await client.read(ConfigMap, AUTHENTICATION)):
        listed = re.findall('"([^"]*)"', published.data.get(_ALLOWED_NAMES, ""))
        if set(listed) - {*wanted.proxy_names}:
            allowed = json.dumps(wanted.proxy_names, separators=(",", ":"))
            await client.patch(ConfigMap.KIND, AUTHENTICATION, {"data": {_ALLOWED_NAMES: allowed}})


async def _ensure_addon(client: Client, name: str, planned: Planned) -> None:
    await ensure_addon(client, name, planned, OBJECTS[name])


def _has_died(lease: LeaseSpec, component: str, workload: WorkloadStatus) -> bool:
    if hosts := [replica.host_name for replica in workload.replicas if replica.host_name]:
        # Not by the time: these have clocks of their own. A host name has at most 63 characters.
        return not any(lease.holder_identity.startswith(host[:60]) for host in hosts)
    starts = []
    for replica in workload.replicas:
        started = {c.name: c.started_at for c in replica.components}
        # One that is not running yet may be by now, but not from before its API server.
        starts.append(started[component] or started[control_plane.API_SERVER] or 0)
    return datetime.fromisoformat(lease.acquire_time).timestamp() < min(starts)


async def _release_dead_lease(client: Client, component: str, workload: WorkloadStatus) -> None:
    """The lease of a leader that has gone would idle the other replicas for 15 s."""
    lease = await client.read(Lease, f"kube-system/{component}")
    is_held = lease and lease.spec.holder_identity and lease.spec.acquire_time
    if lease and is_held and _has_died(lease.spec, component, workload):
        unchanged = {"resourceVersion": lease.metadata.resource_version}
        try:
            changes = {"metadata": unchanged, "spec": {"holderIdentity": ""}}
            await client.patch(Lease.KIND, lease.key, changes)
        except ApiError as error:
            if error.code != 409:
                raise


async def _await_default_service_account(client: Client) -> None:
    """Its arrival shows that the controller-manager works."""
    if not await client.wait_for(ServiceAccount, "default/default", bool, 2):
        message = "Waiting for kube-controller-manager to make the default ServiceAccount."
        raise Waiting("Bootstrapping", message, retry_after=0)
