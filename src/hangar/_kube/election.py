"""Leader election on a Lease. No clock of another machine is trusted."""

import asyncio
import socket
import time
import uuid
from contextlib import suppress

import structlog

from hangar._kube.client import Client
from hangar._kube.objects import LEASE, Object, dig
from hangar._kube.verbs import ApiError
from hangar._support import clock
from hangar._support.errors import HangarError

log = structlog.get_logger()

LEASE_SECONDS = 15
_GIVE_UP_SECONDS = 10
_RENEW_SECONDS = 2
_POLL_SECONDS = 1


class Election:
    def __init__(self, client: Client, key: str) -> None:
        self.identity = f"{socket.gethostname()}_{uuid.uuid4()}"
        self._client = client
        self._key = key
        self._lease: Object = {}
        self._seen_at = 0.0
        self._renewed_at = 0.0
        self._trouble = ""

    async def win(self) -> None:
        while not await self._try():
            await asyncio.sleep(_POLL_SECONDS)

    async def hold(self) -> None:
        """Returns when somebody else leads, or soon could."""
        with suppress(TimeoutError):
            while self._holder == self.identity:
                left = self._renewed_at + _GIVE_UP_SECONDS - time.monotonic()
                async with asyncio.timeout(left):
                    await asyncio.sleep(_RENEW_SECONDS)
                    await self._try()

    async def resign(self) -> None:
        with suppress(HangarError, TimeoutError):
            async with asyncio.timeout(_RENEW_SECONDS):
                lease = await self._client.get(LEASE, self._key)
                if dig(lease, "spec.holderIdentity") == self.identity:
                    del lease["spec"]["holderIdentity"]
                    await self._client.put(LEASE, lease)

    @property
    def _holder(self) -> str | None:
        return dig(self._lease, "spec.holderIdentity") or None

    async def _try(self) -> bool:
        began = time.monotonic()
        try:
            lease = await self._client.get(LEASE, self._key)
            if lease != self._lease:
                self._lease, self._seen_at = lease, time.monotonic()
            duration = dig(lease, "spec.leaseDurationSeconds", LEASE_SECONDS)
            if self._holder not in (None, self.identity) and began < self._seen_at + duration:
                return False
            self._lease = await self._client.put(LEASE, self._claim(lease or LEASE.new(self._key)))
        except HangarError as error:
            outrun = isinstance(error, ApiError) and error.code == 409
            if not outrun and self._trouble != str(error):
                log.warning("cannot take the lease", lease=self._key, cause=str(error))
            self._trouble = str(error)
            return False
        self._renewed_at, self._trouble = began, ""
        return True

    def _claim(self, lease: Object) -> Object:
        now, spec = f"{clock.now():%Y-%m-%dT%H:%M:%S.%fZ}", lease.get("spec", {})
        claim = {"renewTime": now, "leaseDurationSeconds": LEASE_SECONDS}
        if self._holder != self.identity:
            claim |= {
                "holderIdentity": self.identity,
                "acquireTime": now,
                "leaseTransitions": spec.get("leaseTransitions", -1) + 1,
            }
        return lease | {"spec": spec | claim}
