"""What recording requests adds to a tenant's reconcile."""

from hangar._features.audit.plan import policy
from hangar._features.audit.resource import RECORD_ANNOTATION, records_requests
from hangar._features.tenant.state import TenantState

_CONFIG_MAP = "audit-policy"


async def add_policy(state: TenantState) -> None:
    if records_requests(state.tenant):
        file = await state.secrets.config_file(_CONFIG_MAP, "audit-policy.yaml", policy.POLICY)
        state.sidecars = state.sidecars.plus(policy.plan_sidecars(file))
    elif state.tenant.is_switched_on(RECORD_ANNOTATION):
        state.ignored["No effect beside audit flags in extraArgs"] = [RECORD_ANNOTATION]


async def delete_unused_policy(state: TenantState) -> None:
    """Only after the roll, as the old replicas have it mounted."""
    if state.tenant.is_deleting or (state.is_up_to_date and not records_requests(state.tenant)):
        await state.secrets.delete([], [_CONFIG_MAP])
