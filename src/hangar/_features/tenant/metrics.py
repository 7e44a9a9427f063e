"""The metrics about tenants. They are counted from the cache when somebody asks."""

from collections import Counter
from collections.abc import Iterator

from prometheus_client.core import GaugeMetricFamily

from hangar._api.tenant import Tenant
from hangar._controller.hub import HubClient
from hangar._controller.metrics import gauge
from hangar._features.tenant.rollouts import Rollouts


def collect(hub: HubClient, rollouts: Rollouts) -> Iterator[GaugeMetricFamily]:
    managed = list(filter(hub.manages, hub.list(Tenant)))
    phases = Counter(
        t.status.kubernetes_resources.version.status or "Provisioning" for t in managed
    )
    yield gauge(
        "hangar_tenants",
        "The number of tenants in each phase.",
        ["phase"],
        [([phase], count) for phase, count in phases.items()],
    )
    yield gauge(
        "hangar_tenant_stalled",
        "1 for each tenant that cannot go on until somebody acts.",
        ["tenant", "reason"],
        [([tenant.key, tenant.stall.reason], 1) for tenant in managed if tenant.stall],
    )
    yield gauge(
        "hangar_rollout_halted",
        "1 while tenants' rolls are halted because several have failed.",
        [],
        [([], rollouts.is_halted)],
    )
