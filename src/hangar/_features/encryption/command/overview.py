"""What `hangar describe` shows of a tenant's encryption."""

from hangar._client import output
from hangar._features.encryption.resource import ENCRYPTED, TOKEN_EXPIRING, Encryption
from hangar._kube.model import READY


def describe(encryption: Encryption) -> None:
    said = filter(None, map(encryption.last_condition, (ENCRYPTED, READY)))
    output.show(f"\nEncryption: {' '.join(condition.message for condition in said)}")
    if (expiring := encryption.condition(TOKEN_EXPIRING)) and expiring.holds:
        output.show(f"Warning: {expiring.message}")
    keys = [
        (
            key.key_id,
            key.provider,
            key.role,
            "-" if key.objects is None else key.objects,
            output.age(key.created_at),
        )
        for key in encryption.status.keys
    ]
    if keys:
        output.show_table([("KEY", "PROVIDER", "ROLE", "OBJECTS", "AGE"), *keys], "  ")
    reports = [
        (
            *(report.node_name, report.key_id, encryption.health(report)),
            *(output.age(report.last_checked_time), report.remote_key_id or report.detail),
        )
        for report in encryption.health_reports
    ]
    if reports:
        output.show("\nKMS plugins:")
        output.show_table([("REPLICA", "KEY", "STATUS", "CHECKED", "DETAIL"), *reports], "  ")
