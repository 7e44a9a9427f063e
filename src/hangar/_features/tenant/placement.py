"""Where a tenant's data is."""

import re
import secrets
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from hangar._features.tenant import credentials
from hangar._storage.base import Account, Driver, Settings
from hangar._storage.kine import program

OVERRIDES = "DB_OVERRIDES"


class Storage(NamedTuple):
    """What an API server must know of its datastore."""

    endpoints: Sequence[str]
    prefix: str
    overrides: Mapping[str, Sequence[str]] = {}
    """The endpoints for resources that are kept elsewhere."""
    kine_image: str | None = None
    """Without one, the datastore is etcd."""
    reports_progress: bool = True


class Placement(NamedTuple):
    driver: Driver
    account: Account
    overrides: dict[str, Settings]
    """By resource."""
    kine_image: str | None
    confirmed: bool
    """Whether the datastore has said that the account is the tenant's."""
    reports_progress: bool = True

    @property
    def storage(self) -> Storage:
        elsewhere = {resource: other.endpoints for resource, other in self.overrides.items()}
        endpoints = self.driver.settings.endpoints
        return Storage(
            endpoints, self.account.key_prefix, elsewhere, self.kine_image, self.reports_progress
        )

    @property
    def copied_tls(self) -> credentials.Data:
        """What the tenant gets of a DataStore that cannot sign a certificate for it."""
        ca, client = self.driver.settings.ca, self.driver.settings.client
        held = {
            "ca.crt": ca.certificate,
            "server.crt": client.certificate,
            "server.key": client.key,
        }
        return {} if self.driver.authority else {name: pem for name, pem in held.items() if pem}

    def config(self, held: credentials.Data) -> credentials.Data:
        """What the tenant's datastore-config Secret should hold."""
        settings, password = self.driver.settings, held.get("DB_PASSWORD", b"")
        overrides = " ".join(sorted(set(map(override_entry, self.overrides.values()))))
        endpoint = ""
        if self.kine_image:
            if not re.fullmatch(rb"[-._~A-Za-z0-9]{8,128}", password):
                password = secrets.token_hex(16).encode()
            endpoint = settings.kine_endpoint(self.account, password.decode())
        optional = {OVERRIDES: overrides, program.ENDPOINT: endpoint}
        return {
            "DB_CONNECTION_STRING": ",".join(settings.endpoints).encode(),
            "DB_SCHEMA": self.account.schema.encode(),
            "DB_USER": self.account.user.encode(),
            "DB_PASSWORD": password,
            **{key: text.encode() for key, text in optional.items() if text or key in held},
        }


def override_entry(settings: Settings) -> str:
    return f"{settings.name}={','.join(settings.endpoints)}"
