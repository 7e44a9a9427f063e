"""Where a tenant's data is."""

from typing import NamedTuple

from hangar._datastores.base import Account, Driver, Settings
from hangar._plan import credentials
from hangar._plan.control_plane import Storage

OVERRIDES = "DB_OVERRIDES"


class Placement(NamedTuple):
    driver_name: str
    driver: Driver
    account: Account
    overrides: dict[str, Settings]
    """By resource."""

    @property
    def storage(self) -> Storage:
        elsewhere = {resource: other.endpoints for resource, other in self.overrides.items()}
        return Storage(self.driver.settings.endpoints, self.account.schema, elsewhere)

    def config(self, held: credentials.Data) -> credentials.Data:
        """What the tenant's datastore-config Secret should hold."""
        overrides = " ".join(sorted(set(map(override_entry, self.overrides.values()))))
        return {
            "DB_CONNECTION_STRING": ",".join(self.driver.settings.endpoints).encode(),
            "DB_SCHEMA": self.account.schema.encode(),
            "DB_USER": self.account.user.encode(),
            "DB_PASSWORD": held.get("DB_PASSWORD", b""),
            **({OVERRIDES: overrides.encode()} if overrides or OVERRIDES in held else {}),
        }


def override_entry(settings: Settings) -> str:
    return f"{settings.name}={','.join(settings.endpoints)}"
