"""Decides which key the data should be under, and stores it in the keyring."""

from collections.abc import Awaitable, Callable, Mapping
from datetime import datetime

from msgspec.structs import replace

from hangar._api import names
from hangar._api.encryption import EncryptionSpec, Remote
from hangar._controllers.context import Context
from hangar._controllers.encryption.preflight import Passed, Preflights
from hangar._controllers.encryption.trials import opens, sample_of
from hangar._kms import preflight
from hangar._kms.protocol import KmsError
from hangar._kube.objects import (
    SECRET,
    Object,
    annotations_of,
    beside,
    is_deleting,
    key_of,
    secret_data,
)
from hangar._plan.encryption import health, resources
from hangar._plan.encryption.keyring import MAX_KEYS, PLAIN, Keyring
from hangar._plan.schedule import times_around
from hangar._support import clock
from hangar._support.errors import Stalled, Waiting

REPLACED = "RemoteKeyReplaced"

_MAX_CREDENTIAL_NAME = 200


class Aim:
    def __init__(
        self,
        context: Context,
        preflights: Preflights,
        encryption: Object,
        tenant: Object,
        report: Callable[[Waiting], Awaitable[None]],
    ) -> None:
        self.is_pending = False
        """Whether a key is wanted once the rotation under way has ended."""
        self._context = context
        self._preflights = preflights
        self._encryption = encryption
        self._tenant = tenant
        self._report = report
        self._spec = EncryptionSpec.model_validate(encryption["spec"])
        self._request = annotations_of(encryption).get(names.ROTATE_KEY_ANNOTATION, "")

    async def take(self, ring: Keyring) -> list[float]:
        """Returns the seconds until any rotation that is scheduled."""
        if is_deleting(self._encryption):
            if ring.target != PLAIN:
                await self._save(ring.towards_plain())
            return []
        if (renewed := await self._for_remote_rotation(ring)) != ring:
            await self._save(ring := renewed)
        resources.check(self._spec.resources)
        last, coming, now = None, [], clock.now()
        if schedule := self._spec.rotation_schedule:
            last, following = times_around(schedule, now)
            coming = [(following - now).total_seconds()]
        if (wanted := await self._for_spec(ring, last)) != ring:
            await self._save(wanted)
        return coming

    async def _save(self, ring: Keyring) -> None:
        await self._context.keyrings.save(key_of(self._encryption), ring)

    async def _for_spec(self, ring: Keyring, last_due: datetime | None) -> Keyring:
        remote = self._spec.provider and self._spec.provider.remote
        provider = self._encryption["spec"]["provider"] if remote else {}
        credentials = await self._credentials(remote) if remote else {}
        target, passed = ring.key(ring.target), None
        held = target.remote.config_hash if target and target.remote else ""
        same_key = held == (ring.hash_of(provider, credentials) if remote else "")
        if remote and not same_key:
            passed = await self._try(ring, provider, credentials)
            same_key = ring.target in passed.same_keys
            ring = ring.with_remote(passed.same_keys, passed.remote)
        fits = target and same_key and set(target.resources) == set(self._spec.resources)
        due = self._request != ring.answered or bool(
            target and last_due and last_due > datetime.fromisoformat(target.created_at)
        )
        if fits and not due:
            return ring
        if (fits and ring.phase != "Complete") or len(ring.keys) >= MAX_KEYS:
            self.is_pending = True
            return ring
        if remote:
            passed = passed or await self._try(ring, provider, credentials)
        ring = ring.towards_new_key(self._spec.resources, passed.remote if passed else None)
        return replace(ring, answered=self._request)

    async def _for_remote_rotation(self, ring: Keyring) -> Keyring:
        writer = ring.key(ring.writer)
        seen = health.agreed_remote_id(self._encryption, ring.writer)
        if not (writer and writer.remote) or ring.writer != ring.target:
            return ring
        if seen in (None, ring.remote_id):
            return ring
        remote = writer.remote
        try:
            async with self._context.trials.run(
                self._tenant, ring, remote.provider, remote.credentials
            ) as plugin:
                sample = sample_of(*await preflight.check(plugin))
                is_same = await opens(plugin, remote.sample)
        except KmsError:
            return ring  # The health reports say why.
        if not is_same:
            raise Stalled(
                REPLACED,
                f"The KMS now has {sample.key_id[:200]!r}, which does not open what "
                f"{remote.sample.key_id[:200]!r} has encrypted. Bring that key back. Until then "
                "do not stop the tenant: only its running replicas can read the data.",
            )
        if sample.key_id == ring.remote_id:
            return ring
        return ring.with_remote([ring.writer], replace(remote, sample=sample)).renewed()

    async def _try(
        self, ring: Keyring, provider: Object, credentials: Mapping[str, bytes]
    ) -> Passed:
        if not self._preflights.is_repeat(self._encryption, ring.hash_of(provider, credentials)):
            await self._report(Waiting("Preflight", "Trying the provider."))
        return await self._preflights.run(
            self._encryption, self._tenant, ring, provider, credentials
        )

    async def _credentials(self, remote: Remote) -> dict[str, bytes]:
        if not remote.secret_ref:
            return {}
        key = beside(self._encryption, remote.secret_ref.name)
        if not (data := secret_data(await self._context.hub.get(SECRET, key))):
            message = f"Secret {key} does not exist, or is empty. Put the credentials there."
            raise Stalled("SecretMissing", message, retry_after=2)
        size = sum(len(name) + len(value) for name, value in data.items())
        if size > names.MAX_KMS_CREDENTIAL_BYTES or max(map(len, data)) > _MAX_CREDENTIAL_NAME:
            message = (
                f"Secret {key} holds more than 16 KiB, or a key of more than "
                f"{_MAX_CREDENTIAL_NAME} characters. Leave only the plugin's credentials in it."
            )
            raise Stalled("InvalidSecret", message, retry_after=5)
        return data
