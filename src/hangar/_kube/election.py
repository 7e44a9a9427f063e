"""Leader election on a Lease. No clock of another machine is trusted."""

import asyncio
import logging
import socket
import time
import uuid
from contextlib import suppress

from hangar._kube.client import Client
from hangar._kube.model import ObjectMeta
from hangar._kube.models import Lease
from hangar._kube.objects import LEASE
from hangar._kube.verbs import ApiError
from hangar._support import clock
from hangar._support.errors import HangarError

log = logging.getLogger(__name__)

LEASE_SECONDS = 15
_GIVE_UP_SECONDS = 10
_RENEW_SECONDS = 2
POLL_SECONDS = 1


class Election:
    def __init__(self, client: Client, key: str, suffix: str = "") -> None:
        self.identity = f"{socket.gethostname()}_{uuid.uuid4()}{suffix}"
        self._client = client
        self._key = key
        self._lease = Lease(ObjectMeta.of(key))
        self._seen_at = 0.0
        self._renewed_at = 0.0
        self._trouble = ""

    async def win(self) -> None:
        while not await self.try_to_win():
            await asyncio.sleep(POLL_SECONDS)

    async def hold(self) -> None:
        """Returns when somebody else leads, or soon could."""
        with suppress(TimeoutError):
            while self._holder == self.identity:
                left = self._renewed_at + _GIVE_UP_SECONDS - time.monotonic()
                async with asyncio.timeout(left):
                    await asyncio.sleep(_RENEW_SECONDS)
                    await self.try_to_win()

    async def resign(self) -> None:
        with suppress(HangarError, TimeoutError):
            async with asyncio.timeout(_RENEW_SECONDS):
                lease = await self._client.read(Lease, self._key)
                if lease and lease.spec.holder_identity == self.identity:
                    lease.spec.holder_identity = ""
                    await self._client.put(LEASE, lease.to_dict())

    @property
    def _holder(self) -> str:
        return self._lease.spec.holder_identity

    async def try_to_win(self) -> bool:
        began = time.monotonic()
        try:
            lease = await self._client.read(Lease, self._key) or Lease(ObjectMeta.of(self._key))
            if lease != self._lease:
                self._lease, self._seen_at = lease, time.monotonic()
            duration = lease.spec.lease_duration_seconds or LEASE_SECONDS
            if self._holder not in ("", self.identity) and began < self._seen_at + duration:
                return False
            self._lease = Lease.parse(await self._client.put(LEASE, self._claim().to_dict()))
        except HangarError as error:
            outrun = isinstance(error, ApiError) and error.code == 409
            if not outrun and self._trouble != str(error):
                log.warning(
                    "cannot take the lease", extra={"lease": self._key, "cause": str(error)}
                )
            self._trouble = str(error)
            return False
        self._renewed_at, self._trouble = began, ""
        return True

    def _claim(self) -> Lease:
        spec = (lease := self._lease.copy()).spec
        spec.renew_time = f"{clock.now():%Y-%m-%dT%H:%M:%S.%fZ}"
        spec.lease_duration_seconds = LEASE_SECONDS
        if spec.holder_identity != self.identity:
            spec.holder_identity, spec.acquire_time = self.identity, spec.renew_time
            count = spec.lease_transitions
            spec.lease_transitions = 0 if count is None else count + 1
        return lease
