"""A KMS, and the plugin in front of it."""

from contextlib import AbstractAsyncContextManager

from hangar._kms.protocol import HEALTHY, KmsError, Lease, Status, Wrapped


class FakeKms(AbstractAsyncContextManager):
    def __init__(self):
        self.health, self.key_id, self.lease, self.renewals = HEALTHY, "v1", Lease(3600, ""), 0

    async def __aexit__(self, *_):
        pass

    async def status(self):
        return Status("v2", self.health, self.key_id)

    async def encrypt(self, plaintext):
        if self.health != HEALTHY:
            raise KmsError(self.health)
        return Wrapped(plaintext[::-1], self.key_id)

    async def decrypt(self, wrapped):
        return wrapped.ciphertext[::-1]

    async def renew(self):
        self.renewals += 1
        return self.lease
