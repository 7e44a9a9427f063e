"""Decides which key the data should be under, and stores that in the keyring."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from datetime import datetime
from functools import partial

from msgspec.structs import replace

from hangar._api.tenant import Tenant
from hangar._controller.schedule import times_around
from hangar._features.encryption.keyring import MAX_KEYS, PLAIN, Keyring
from hangar._features.encryption.keyrings import Keyrings
from hangar._features.encryption.plugins import opens, sample_of
from hangar._features.encryption.preflight import Passed, Preflights
from hangar._features.encryption.resource import ROTATE_KEY_ANNOTATION, Encryption
from hangar._kms import preflight
from hangar._kms.protocol import KmsError
from hangar._kms.settings import MAX_CREDENTIAL_BYTES, PluginSettings
from hangar._kube.models import Secret
from hangar._kube.objects import Object
from hangar._storage import resources
from hangar._support import clock
from hangar._support.errors import Stalled, Waiting

_MAX_CREDENTIAL_NAME = 200


class RemoteKeyReplaced(Stalled):
    """Nothing may roll, since only the running replicas can still read the data."""


@dataclass
class DesiredKey:
    keyrings: Keyrings
    preflights: Preflights
    encryption: Encryption
    tenant: Tenant
    progress: Callable[[Waiting], Awaitable[None]]
    is_queued: bool = False
    """Whether another key is wanted once the rotation under way has ended."""

    async def store(self, ring: Keyring) -> None:
        spec, save = self.encryption.spec, partial(self.keyrings.save, self.tenant.key)
        if self.encryption.is_deleting:
            if ring.target != PLAIN:
                await save(ring.towards_plain())
            return
        if (renewed := await self._for_remote_rotation(ring)) != ring:
            await save(ring := renewed)
        resources.check(spec.resources)
        last_due = None
        if spec.rotation_schedule:
            last_due, following = times_around(spec.rotation_schedule, now := clock.now())
            self.keyrings.hub.requeue(
                Encryption, self.tenant.key, (following - now).total_seconds()
            )
        if (wanted := await self._for_spec(ring, last_due)) != ring:
            await save(wanted)

    async def _for_spec(self, ring: Keyring, last_due: datetime | None) -> Keyring:
        """Keeps the newest key if it suits the spec and no rotation is due or asked for. Otherwise
        adds a key, or queues that until the rotation under way has ended."""
        spec, request = (
            self.encryption.spec,
            self.encryption.annotations.get(ROTATE_KEY_ANNOTATION, ""),
        )
        remote, provider = spec.provider.remote, spec.provider.to_dict()
        credentials = await self._credentials(remote) if remote else {}
        target, passed = ring.key(ring.target), None
        present_hash = target.remote.config_hash if target and target.remote else ""
        same_key = present_hash == (ring.hash_of(provider, credentials) if remote else "")
        if remote and not same_key:
            passed = await self._preflight(ring, provider, credentials)
            same_key = ring.target in passed.same_keys
            ring = ring.with_remote(passed.same_keys, passed.remote)
        suits_spec = target and same_key and set(target.resources) == set(spec.resources)
        is_old = target and last_due and last_due > datetime.fromisoformat(target.created_at)
        if suits_spec and not is_old and request == ring.answered:
            return ring
        if (suits_spec and ring.phase != "Complete") or len(ring.keys) >= MAX_KEYS:
            self.is_queued = True
            return ring
        if remote:
            passed = passed or await self._preflight(ring, provider, credentials)
        ring = ring.towards_new_key(spec.resources, passed.remote if passed else None)
        return replace(ring, answered=request)

    async def _for_remote_rotation(self, ring: Keyring) -> Keyring:
        remote = (writer := ring.key(ring.writer)) and writer.remote
        seen = self.encryption.agreed_remote_id(ring.writer)
        if not remote or ring.writer != ring.target or seen in (None, ring.remote_id):
            return ring
        running = self.keyrings.plugins.run(self.tenant, ring, remote.provider, remote.credentials)
        try:
            async with running as plugin:
                sample = sample_of(*await preflight.check(plugin))
                is_same = await opens(plugin, remote.sample)
        except KmsError:
            return ring  # The health reports say why.
        if not is_same:
            raise RemoteKeyReplaced(
                "RemoteKeyReplaced",
                f"The KMS now has {sample.key_id[:200]!r}, which does not open what "
                f"{remote.sample.key_id[:200]!r} has encrypted. Bring that key back. Until then "
                "do not stop the tenant: only its running replicas can read the data.",
            )
        if sample.key_id == ring.remote_id:
            return ring
        return ring.with_remote([ring.writer], replace(remote, sample=sample)).towards_promotion()

    async def _preflight(
        self, ring: Keyring, provider: Object, credentials: dict[str, bytes]
    ) -> Passed:
        if not self.preflights.is_repeat(self.encryption, ring.hash_of(provider, credentials)):
            await self.progress(Waiting("Preflight", "Trying the provider."))
        return await self.preflights.run(self.encryption, self.tenant, ring, provider, credentials)

    async def _credentials(self, remote: PluginSettings) -> dict[str, bytes]:
        if not remote.secret_ref:
            return {}
        secret = await self.keyrings.hub.read(
            Secret, key := self.tenant.beside(remote.secret_ref.name)
        )
        if not (secret and (data := secret.data)):
            message = f"Secret {key} does not exist, or is empty. Put the credentials there."
            raise Stalled("SecretMissing", message, retry_after=2)
        size = sum(len(name) + len(value) for name, value in data.items())
        if size > MAX_CREDENTIAL_BYTES or max(map(len, data)) > _MAX_CREDENTIAL_NAME:
            message = (
                f"Secret {key} holds more than 16 KiB, or a key of more than "
                f"{_MAX_CREDENTIAL_NAME} characters. Leave only the plugin's credentials in it."
            )
            raise Stalled("InvalidSecret", message, retry_after=5)
        return data
