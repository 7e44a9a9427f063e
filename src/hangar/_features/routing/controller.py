"""The steps that have the gateway serve a tenant."""

from dataclasses import dataclass

from hangar._api.tenant_status import GatewayEndpointStatus
from hangar._features.routing import plan
from hangar._features.routing.plan import GatewayEndpoint
from hangar._features.routing.resource import trusts_gateway
from hangar._features.tenant import credentials
from hangar._features.tenant.state import TenantState
from hangar._pki import lineage
from hangar._workload import GatewayRoute, Route

_RENEW_SECONDS = 120
"""The gateway's certificate is short, and timers stand still while a laptop sleeps."""


@dataclass(eq=False)
class Routing:
    gateway: GatewayEndpoint | None = None

    async def trust_gateway(self, state: TenantState) -> None:
        if key_id := plan.trusted_key(state.tenant, self.gateway):
            state.proxy_names += (plan.proxy_name(key_id),)

    async def publish_route(self, state: TenantState) -> None:
        """It comes before the Workload is applied, as it decides whether that is asleep."""
        tenant, secrets, before = state.tenant, state.secrets.data, state.tenant.status.gateway
        if not (gateway := self.gateway):
            tenant.status.gateway = None
            return
        if trusts_gateway(tenant):
            state.requeue(_RENEW_SECONDS)
        route = Route(
            tenant.key,
            lineage.trusted(secrets[credentials.CA]).decode(errors="replace"),
            plan.proxy_certificate(
                tenant, secrets[credentials.FRONT_PROXY_CA], gateway, state.replicas
            ),
            tuple(state.providers),
        )
        sleep_after = state.idle_seconds if state.may_sleep else None
        served = GatewayRoute(route, state.config.replicas, bool(state.idle_seconds), sleep_after)
        await state.runtime.route(tenant.workload_name, served)
        state.is_routed = True
        tenant.status.gateway = GatewayEndpointStatus(
            str(gateway.address), gateway.ca.decode(), before.trusted_key if before else ""
        )

    async def note_trust(self, state: TenantState) -> None:
        if (status := state.tenant.status.gateway) and state.is_up_to_date:
            planned = state.proxy_names[1:]
            status.trusted_key = planned[0].removeprefix(plan.proxy_name("")) if planned else ""
