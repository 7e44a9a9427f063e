"""Tries a provider before it is used, and stores the result before anything is made of it."""

import time
from typing import NamedTuple

from prometheus_client import Counter

from hangar._api.tenant import Tenant
from hangar._features.encryption import status
from hangar._features.encryption.keyring import Keyring, Remote
from hangar._features.encryption.plugins import PluginRunner, opens, sample_of
from hangar._features.encryption.resource import (
    LASTING_TOKEN,
    Encryption,
    EncryptionStatus,
    KmsStatus,
    PreflightResult,
    PreflightStatus,
)
from hangar._features.encryption.status import StatusWriter
from hangar._kms import preflight
from hangar._kms.protocol import KmsError, LoginRefused, Plugin
from hangar._kube.objects import Object
from hangar._support.errors import Stalled

RESULTS = Counter("hangar_kms_preflight_total", "KMS preflight checks, by result.", ["result"])
_FIRST_PAUSE, _LONGEST_PAUSE = 5, 300


class Passed(NamedTuple):
    remote: Remote
    same_keys: list[int]
    """The keys of the keyring that the provider leads to."""


class _Failure(NamedTuple):
    attempt: tuple[str, str]
    pause: float
    until: float


class Preflights:
    def __init__(self, plugins: PluginRunner, writer: StatusWriter) -> None:
        self._plugins = plugins
        self._writer = writer
        self._failures: dict[str, _Failure] = {}

    def forget(self, key: str) -> None:
        self._failures.pop(key, None)

    def is_repeat(self, encryption: Encryption, config_hash: str) -> bool:
        """Whether this has failed, and nobody has asked again. Raises while it must rest."""
        result = encryption.status.encryption_status.preflight.result
        has_failed = result and (result.config_hash, result.status) == (config_hash, "Failed")
        if not (result and has_failed) or encryption.has_new_request:
            return False
        failure = self._failures.get(encryption.key)
        if (
            rest := failure.until - time.monotonic() if failure else 0
        ) > 0 or result.login_refused:
            raise _stall(result, rest)
        return True

    async def run(
        self,
        encryption: Encryption,
        tenant: Tenant,
        ring: Keyring,
        provider: Object,
        credentials: dict[str, bytes],
    ) -> Passed:
        config_hash = ring.hash_of(provider, credentials)
        if encryption.status.encryption_status.preflight.observed_config_hash != config_hash:
            await self._store(encryption, config_hash, None)
        try:
            async with self._plugins.run(tenant, ring, provider, credentials) as plugin:
                sample = sample_of(*await preflight.check(plugin))
                remote = Remote(provider, sample, credentials, config_hash)
                # One that is in use already must not hold up a rotation.
                in_use = {key.remote.config_hash for key in ring.keys if key.remote}
                if remote.has_token and config_hash not in in_use:
                    await _check_token(plugin, encryption)
                same = [
                    key.number
                    for key in (*ring.keys, *ring.retired)
                    if key.remote and await opens(plugin, key.remote.sample)
                ]
        except KmsError as error:
            refused = isinstance(error, LoginRefused)
            result = PreflightResult("Failed", config_hash, "", str(error)[:1024], refused)
            await self._store(encryption, config_hash, result)
            raise _stall(result, self._back_off(encryption, config_hash)) from error
        await self._store(
            encryption, config_hash, PreflightResult("Succeeded", config_hash, sample.key_id)
        )
        self.forget(encryption.key)
        return Passed(remote, same)

    def _back_off(self, encryption: Encryption, config_hash: str) -> float:
        attempt, before = (config_hash, encryption.request), self._failures.get(encryption.key)
        pause = (
            min(2 * before.pause, _LONGEST_PAUSE)
            if before and before.attempt == attempt
            else _FIRST_PAUSE
        )
        self._failures[encryption.key] = _Failure(attempt, pause, time.monotonic() + pause)
        return pause

    async def _store(
        self, encryption: Encryption, config_hash: str, result: PreflightResult | None
    ) -> None:
        if result:
            RESULTS.labels(result.status).inc()
        own = KmsStatus(preflight=PreflightStatus(config_hash, result))
        await self._writer.apply(
            encryption, status.PREFLIGHT, EncryptionStatus(encryption_status=own)
        )


async def _check_token(plugin: Plugin, encryption: Encryption) -> None:
    vault = encryption.spec.provider.vault
    if vault and not vault.allow_expiring_token and (limit := (await plugin.renew()).limit):
        raise KmsError(
            f"Vault's token {limit}, and then the data cannot be read. Instead, {LASTING_TOKEN}. "
            "If you will replace this one in time, add --allow-expiring-token."
        )


def _stall(result: PreflightResult, rest: float) -> Stalled:
    retry_after = None if result.login_refused else rest
    return Stalled(
        "PreflightFailed", f"Preflight failed. {result.reason}", retry_after=retry_after
    )
