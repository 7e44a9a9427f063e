"""One open driver per DataStore, shared by all its tenants."""

import asyncio
import base64
from collections import defaultdict
from collections.abc import Awaitable, Callable

from hangar._api.datastore import Content, DataStoreSpec
from hangar._datastores.base import Driver, Settings
from hangar._datastores.etcd.driver import EtcdDriver
from hangar._datastores.kine.driver import KineDriver
from hangar._kube.client import Client
from hangar._kube.objects import SECRET, Object, key_of, secret_data
from hangar._pki.certificates import KeyPair
from hangar._support.errors import Stalled


class Connections:
    def __init__(self, hub: Client, kine: Callable[[], Awaitable[str]]) -> None:
        self._hub = hub
        self._kine = kine
        self._drivers: dict[str, tuple[Object, Driver]] = {}
        self._turns: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def driver(self, datastore: Object, *, reread_secrets: bool = False) -> Driver:
        name = key_of(datastore)
        async with self._turns[name]:
            spec, driver = self._drivers.get(name, (None, None))
            if driver is None or reread_secrets or spec != datastore.get("spec"):
                settings = await self._resolve(datastore)
                if driver is None or driver.settings != settings:
                    driver = (EtcdDriver if settings.driver == "etcd" else KineDriver)(settings)
                    await self.close(name)
                self._drivers[name] = (datastore["spec"], driver)
            return driver

    async def close(self, name: str) -> None:
        if entry := self._drivers.pop(name, None):
            await entry[1].close()

    async def close_all(self) -> None:
        for name in list(self._drivers):
            await self.close(name)

    async def _resolve(self, datastore: Object) -> Settings:
        name = key_of(datastore)
        if "spec" not in datastore:
            raise Stalled("InvalidSpec", f"DataStore {name} has no spec. Add one.")
        spec = DataStoreSpec.model_validate(datastore["spec"])
        ca = spec.tls_config and spec.tls_config.certificate_authority
        client, login = spec.tls_config and spec.tls_config.client_certificate, spec.basic_auth
        parts = [
            *((pair and pair.certificate, pair and pair.private_key) for pair in (ca, client)),
            (login and login.username, login and login.password),
        ]
        held = [[await self._read(name, half) if half else b"" for half in part] for part in parts]
        if spec.driver != "NATS" and not (login or client):
            raise Stalled(
                "InvalidSpec", f"DataStore {name} needs basicAuth or a clientCertificate. Add one."
            )
        user, password = (text.decode(errors="replace").rstrip("\r\n") for text in held[2])
        pairs = KeyPair(*held[0]), KeyPair(*held[1])
        return Settings(name, spec.endpoints, *pairs, spec.driver, user, password, self._kine)

    async def _read(self, datastore: str, content: Content) -> bytes:
        if content.content:
            return base64.b64decode(content.content)
        reference = content.secret_reference
        if not (reference and reference.name and reference.namespace):
            raise Stalled(
                "InvalidSpec",
                f"In DataStore {datastore}, a credential has neither content nor a "
                "secretReference with a name and a namespace. Add one.",
            )
        key = f"{reference.namespace}/{reference.name}"
        secret = await self._hub.get(SECRET, key)
        if value := secret_data(secret).get(reference.key_path):
            return value
        lack = f"has no key {reference.key_path}. Add" if secret else "does not exist. Create"
        raise Stalled(
            "SecretMissing",
            f"DataStore {datastore} refers to Secret {key}, which {lack} it.",
            retry_after=1,
        )
