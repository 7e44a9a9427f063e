"""Replaces a tenant's CA and ServiceAccount key. The phase is stored in the CA's Secret.

    Trusting -> Switching -> Waiting -> Finishing -> Complete

Each phase ends only once every replica has its keys. Waiting also needs the user's word.
"""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import cast

from hangar._api.tenant_status import CaRotationPhase, CaRotationStatus
from hangar._controller.operation import Operation, Step
from hangar._features.ca_rotation import dependents, plan
from hangar._features.ca_rotation.resource import ROTATE_CA_ANNOTATION
from hangar._features.simulated_nodes.resource import NOT_SIMULATED
from hangar._features.tenant.client import connect
from hangar._features.tenant.credentials import CA, SERVICE_ACCOUNT_KEY, Data
from hangar._features.tenant.plan.kubeadm import AUTHENTICATION
from hangar._features.tenant.state import TenantState
from hangar._kube.models import ConfigMap, Node
from hangar._pki import lineage
from hangar._support import clock
from hangar._support.errors import Failed

_MAX_LISTED = 50
_TOKENS_READ = timedelta(seconds=80)
"""A client reads its token's file once a minute."""


async def prepare(state: TenantState) -> None:
    """It comes before any certificate is issued."""
    rotation = RotateCa(state.hub, state)
    await rotation.begin_if_asked()
    held = state.secrets.data[SERVICE_ACCOUNT_KEY]
    if (wanted := plan.service_account_keys(held, rotation.ca)) != held:
        await state.secrets.replace_root(SERVICE_ACCOUNT_KEY, wanted)
    rotation.note_phase()
    if (status := state.tenant.status.ca_rotation) and rotation.phase != "Complete":
        state.is_rotating = True
        # It may sleep while it waits for its user, who has been told what depends on the old keys.
        is_told = status.dependent_count is not None and not rotation.wish
        state.stays_awake |= not (rotation.phase == "Waiting" and is_told)


async def advance(state: TenantState) -> None:
    is_frozen = state.replicas.desired and not state.takes_requests
    if state.is_up_to_date and not (is_frozen or state.replicas.asleep):
        await RotateCa(state.hub, state).run()


@dataclass(eq=False)
class RotateCa(Operation):
    state: TenantState
    has_moved: bool = False
    """Then the replicas are behind again, until a later reconcile has rolled them."""

    @property
    def ca(self) -> Data:
        return self.state.secrets.data[CA]

    @property
    def phase(self) -> str:
        return lineage.Record.of(self.ca).phase

    @property
    def wish(self) -> str:
        """What the annotation asks for, unless that has been answered."""
        status = self.state.tenant.status.ca_rotation
        is_answered = self._request == (status.observed_request if status else "")
        return "" if is_answered else self._request.partition("-")[0]

    def steps(self) -> Mapping[str, Step]:
        steps = dict.fromkeys(("Trusting", "Switching"), self._go_on)
        return {} if self.has_moved else steps | {"Waiting": self._wait, "Finishing": self._finish}

    async def store(self, phase: str, failure: Failed | None = None) -> None:
        algorithm = self.state.config.key_algorithm
        entered = await asyncio.to_thread(plan.entered, phase, self.ca, algorithm)
        await self.state.secrets.replace_root(CA, entered)
        self.has_moved = True
        self.note_phase()
        if phase in ("Trusting", "Finishing"):
            self._answer()
        self.state.requeue(0)

    async def begin_if_asked(self) -> None:
        wish, phase = self.wish, self.phase
        if wish == "start" and phase == "Complete":
            if own := self.state.secrets.users_own(CA, SERVICE_ACCOUNT_KEY):
                self._answer(f"Secret {own[0]} is your own, so its key is yours to replace.")
            else:
                await self.store("Trusting")
        elif wish not in ("", "start", "finish", "force"):
            self._answer(f"{ROTATE_CA_ANNOTATION} takes start, finish or force.")
        elif wish and (wish == "start") != (phase in ("Finishing", "Complete")):
            self._answer()  # It is already so.

    def note_phase(self) -> None:
        status, record = self.state.tenant.status, lineage.Record.of(self.ca)
        before = status.ca_rotation
        if before.phase != record.phase if before else record.since:
            answered = before.observed_request if before else ""
            status.ca_rotation = CaRotationStatus(cast(CaRotationPhase, record.phase), answered)

    @property
    def _request(self) -> str:
        return self.state.tenant.annotations.get(ROTATE_CA_ANNOTATION, "")

    @property
    def _status(self) -> CaRotationStatus:
        status = self.state.tenant.status
        status.ca_rotation = status.ca_rotation or CaRotationStatus(
            cast(CaRotationPhase, self.phase)
        )
        return status.ca_rotation

    def _answer(self, refusal: str = "") -> None:
        self._status.observed_request, self._status.refusal = self._request, refusal

    async def _go_on(self) -> str:
        return "Switching" if self.phase == "Trusting" else "Waiting"

    async def _wait(self) -> str | None:
        if self.wish == "force":
            return "Finishing"
        state, found, has_nodes = self.state, None, False
        waited = clock.now() - datetime.fromisoformat(lineage.Record.of(self.ca).since)
        if state.replicas.desired:
            signer = state.secrets.data[SERVICE_ACCOUNT_KEY]["sa.key"]
            async with connect(self.hub, state.runtime, state.tenant.key) as client:
                found = await dependents.nodes(client, self.ca, waited)
                found += await dependents.tokens(client, signer)
                real = await client.list(Node.KIND, limit=1, labelSelector=NOT_SIMULATED)
                has_nodes = bool(real["items"])
            self._status.dependents, self._status.dependent_count = found[:_MAX_LISTED], len(found)
        if self.wish == "finish" and found == []:
            if not has_nodes or waited >= _TOKENS_READ:
                return "Finishing"
        elif self.wish == "finish":
            unknown = "It is stopped, so what depends on the old keys is unknown."
            self._answer(f"{len(found)} still depend on the old keys." if found else unknown)
        state.requeue(1 if self.wish or (found and waited < timedelta(minutes=1)) else 60)
        return None

    async def _finish(self) -> str | None:
        if not self.state.replicas.desired:
            return None
        only_new = {"data": {"client-ca-file": lineage.trusted(self.ca).decode()}}
        async with connect(self.hub, self.state.runtime, self.state.tenant.key) as client:
            await client.patch(ConfigMap.KIND, AUTHENTICATION, only_new)
        return "Complete"
