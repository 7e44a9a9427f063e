"""What `hangar describe` says of a tenant's encryption."""

from hangar._api import names
from hangar._cli import output
from hangar._kube.objects import Object, conditions_of, dig
from hangar._plan.encryption import health


def show_encryption(encryption: Object) -> None:
    found = conditions_of(encryption)
    said = [dig(found, f"{name}.message") for name in (names.ENCRYPTED, names.READY)]
    output.show(f"\nEncryption: {' '.join(filter(None, said))}")
    keys = [
        (
            *(key["keyID"], key["provider"], key["role"], key.get("objects", "-")),
            output.age(key["createdAt"]) if "createdAt" in key else "-",
        )
        for key in dig(encryption, "status.keys", [])
    ]
    if keys:
        output.show_table([("KEY", "PROVIDER", "ROLE", "OBJECTS", "AGE"), *keys], "  ")
    reports = [
        (
            *(report["nodeName"], report["keyID"], report["status"]),
            output.age(report["lastCheckedTime"]),
            report.get("remoteKeyID") or report.get("detail", ""),
        )
        for report in health.reports_of(encryption)
    ]
    if reports:
        output.show("\nKMS plugins:")
        output.show_table([("REPLICA", "KEY", "STATUS", "CHECKED", "DETAIL"), *reports], "  ")
