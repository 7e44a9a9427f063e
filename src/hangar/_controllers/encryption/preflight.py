"""Tries a provider before it is used, and stores the result before anything is made of it."""

import time
from collections.abc import Mapping
from typing import NamedTuple

from prometheus_client import Counter

from hangar._controllers.context import Context
from hangar._controllers.encryption import status
from hangar._controllers.encryption.status import StatusClient
from hangar._controllers.encryption.trials import opens, sample_of
from hangar._kms import preflight
from hangar._kms.protocol import KmsError
from hangar._kube.objects import Object, dig, key_of
from hangar._plan.encryption.keyring import Keyring, Remote
from hangar._support.errors import Stalled

RESULTS = Counter("hangar_kms_preflight_total", "Preflights by result.", ["result"])
_PAUSES = 5, 300


class Passed(NamedTuple):
    remote: Remote
    same_keys: list[int]
    """Those of the keyring that the provider leads to."""


class _Failure(NamedTuple):
    attempt: tuple[str, str]
    pause: float
    until: float


class Preflights:
    def __init__(self, context: Context, client: StatusClient) -> None:
        self._context = context
        self._client = client
        self._failures: dict[str, _Failure] = {}

    def forget(self, key: str) -> None:
        self._failures.pop(key, None)

    def is_repeat(self, encryption: Object, config_hash: str) -> bool:
        """Whether this has failed, and nobody has asked again. Raises while it must rest."""
        result = dig(encryption, "status.encryptionStatus.preflight.result", {})
        asked = status.is_unanswered(encryption)
        if asked or (result.get("configHash"), result.get("status")) != (config_hash, "Failed"):
            return False
        failure = self._failures.get(key_of(encryption))
        rest = failure.until - time.monotonic() if failure else 0
        if rest > 0 or result["reason"].startswith(preflight.LOGIN_REFUSED):
            raise _stall(result["reason"], rest)
        return True

    async def run(
        self,
        encryption: Object,
        tenant: Object,
        ring: Keyring,
        provider: Object,
        credentials: Mapping[str, bytes],
    ) -> Passed:
        config_hash = ring.hash_of(provider, credentials)
        if dig(encryption, "status.encryptionStatus.preflight.observedConfigHash") != config_hash:
            await self._store(encryption, config_hash, {})
        try:
            async with self._context.trials.run(tenant, ring, provider, credentials) as plugin:
                sample = sample_of(*await preflight.check(plugin))
                same = [
                    key.number
                    for key in (*ring.keys, *ring.retired)
                    if key.remote and await opens(plugin, key.remote.sample)
                ]
        except KmsError as error:
            reason = str(error)[:1024]
            await self._store(encryption, config_hash, {"status": "Failed", "reason": reason})
            raise _stall(reason, self._back_off(encryption, config_hash)) from error
        result = {"status": "Succeeded", "remoteKeyID": sample.key_id}
        await self._store(encryption, config_hash, result)
        self.forget(key_of(encryption))
        return Passed(Remote(provider, sample, dict(credentials), config_hash), same)

    def _back_off(self, encryption: Object, config_hash: str) -> float:
        attempt, before = (
            (config_hash, status.request_of(encryption)),
            self._failures.get(key_of(encryption)),
        )
        pause = (
            min(2 * before.pause, _PAUSES[1])
            if before and before.attempt == attempt
            else _PAUSES[0]
        )
        self._failures[key_of(encryption)] = _Failure(attempt, pause, time.monotonic() + pause)
        return pause

    async def _store(self, encryption: Object, config_hash: str, result: Object) -> None:
        record: Object = {"observedConfigHash": config_hash}
        if result:
            record["result"] = result | {"configHash": config_hash}
            RESULTS.labels(result["status"]).inc()
        written = {"encryptionStatus": {"preflight": record}}
        await self._client.apply(encryption, status.PREFLIGHT, written)


def _stall(reason: str, rest: float) -> Stalled:
    final = reason.startswith(preflight.LOGIN_REFUSED)
    return Stalled(
        "PreflightFailed", f"Preflight failed. {reason}", retry_after=None if final else rest
    )
