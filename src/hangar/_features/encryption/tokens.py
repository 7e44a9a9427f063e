"""Keeps Vault tokens alive while no plugin runs, and reports those that will end all the same."""

import time
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from hangar._api.tenant import Tenant, TenantSecret, tenant_labelled_on
from hangar._controller.reconciler import Reconciler, Result
from hangar._controller.watches import Watch, watches
from hangar._features.encryption import status
from hangar._features.encryption.keyring import Keyring, Remote
from hangar._features.encryption.keyrings import Keyrings
from hangar._features.encryption.resource import (
    KEYRING_SECRET,
    LASTING_TOKEN,
    TOKEN_EXPIRING,
    Encryption,
)
from hangar._features.encryption.status import StatusWriter
from hangar._kms.protocol import KmsError
from hangar._kube.model import Condition

_LONGEST_PAUSE = 6 * 3600
_RETRY_SECONDS = 300
_AT_ONCE = 4


class _Renewal(NamedTuple):
    condition: Condition
    pause: float
    due: float


def _tenant_of(secret: TenantSecret) -> Iterable[str]:
    return [tenant_labelled_on(secret)] if secret.name.endswith(KEYRING_SECRET) else []


@dataclass(eq=False)
class TokenReconciler(Reconciler[Encryption]):
    kind = Encryption
    name = "kms-token"

    keyrings: Keyrings
    writer: StatusWriter

    def __post_init__(self) -> None:
        self._renewals: dict[str, dict[str, _Renewal]] = {}
        """By tenant, and by the hash of the settings and credentials."""

    def watches(self) -> Iterable[Watch]:
        yield watches(TenantSecret, _tenant_of)

    def limits(self) -> tuple[int, None]:
        return _AT_ONCE, None

    async def forget(self, key: str) -> None:
        self._renewals.pop(key, None)

    async def reconcile(self, encryption: Encryption) -> Result:
        if not (ring := self.keyrings.if_readable(key := encryption.key)):
            return Result()
        if not (tenant := self.hub.tenant(key)):
            return Result(requeue_after=_RETRY_SECONDS)
        before = self._renewals.get(key, {})
        remotes = {one.remote.config_hash: one.remote for one in ring.keys if one.remote}
        self._renewals[key] = renewals = {
            name: await self._renewed(tenant, ring, remote, before.get(name))
            for name, remote in remotes.items()
            if remote.has_token
        }
        worst = max(
            (one.condition for one in renewals.values()), key=lambda c: c.holds, default=None
        )
        await self.writer.set_condition(encryption, status.TOKEN, TOKEN_EXPIRING, worst)
        return Result(
            requeue_after=min((r.due - time.monotonic() for r in renewals.values()), default=None)
        )

    async def _renewed(
        self, tenant: Tenant, ring: Keyring, remote: Remote, last: _Renewal | None
    ) -> _Renewal:
        if last and time.monotonic() < last.due:
            return last
        try:
            async with self.keyrings.plugins.run(
                tenant, ring, remote.provider, remote.credentials
            ) as plugin:
                lease = await plugin.renew()
        except KmsError as error:
            pause = min(last.pause if last else _RETRY_SECONDS, _RETRY_SECONDS)
            found = True, "NotRenewed", f"The token is not renewed. {str(error)[:1024]}"
        else:
            pause = min(max(lease.seconds / 3, 2), _LONGEST_PAUSE)
            found = False, "AsExpected", "Vault's token is being renewed."
            if lease.limit:
                message = f"Vault's token {lease.limit}. Before then, {LASTING_TOKEN}."
                found = True, "LimitedLifetime", message
        return _Renewal(Condition.of(TOKEN_EXPIRING, *found), pause, time.monotonic() + pause)
