"""The metrics about encryption."""

from collections.abc import Iterator

from prometheus_client.core import GaugeMetricFamily

from hangar._controller.hub import HubClient
from hangar._controller.metrics import gauge
from hangar._features.encryption.resource import TOKEN_EXPIRING, Encryption


def collect(hub: HubClient) -> Iterator[GaugeMetricFamily]:
    every = hub.list(Encryption)
    yield gauge(
        "hangar_kms_plugin_healthy",
        "1 if the plugin's last health report is Healthy, and is not stale.",
        ["tenant", "replica", "key"],
        [
            ([one.key, report.node_name, report.key_id], one.health(report) == "Healthy")
            for one in every
            for report in one.health_reports
        ],
    )
    yield gauge(
        "hangar_encryption_objects",
        "The number of objects under each key. The key 0 stands for plain text.",
        ["tenant", "key"],
        [
            ([one.key, key.key_id], key.objects)
            for one in every
            for key in one.status.keys
            if key.objects is not None
        ],
    )
    yield gauge(
        "hangar_encryption_stalled",
        "1 for each Encryption that cannot go on until somebody acts.",
        ["tenant", "reason"],
        [([one.key, one.stall.reason], 1) for one in every if one.stall],
    )
    yield gauge(
        "hangar_kms_token_expiring",
        "1 if the tenant's Vault token is going to expire.",
        ["tenant"],
        [
            ([one.key], one.is_true(TOKEN_EXPIRING))
            for one in every
            if one.condition(TOKEN_EXPIRING)
        ],
    )
