"""What `hangar describe` says of a tenant's keys."""

from hangar._api import names
from hangar._client import output
from hangar._kube.objects import Object, conditions_of, dig, key_of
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


def show_dependents(tenant: Object) -> None:
    if listed := dig(tenant, "status.caRotation.dependents"):
        more = dig(tenant, "status.caRotation.dependentCount") - len(listed)
        output.show("These still depend on the old CA or ServiceAccount key:")
        output.show_table(
            [(name,) for name in listed] + [(f"and {more} more",)] * bool(more), "  "
        )


def show_ca_rotation(tenant: Object) -> None:
    if (phase := dig(tenant, "status.caRotation.phase", "Complete")) != "Complete":
        name = names.short(key_of(tenant))
        waits = f" for `hangar rotate {name} ca --finish`" * (phase == "Waiting")
        output.show(f"\nCA rotation: {phase}{waits}.")
        show_dependents(tenant)
