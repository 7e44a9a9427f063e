"""The one way to an Encryption's status. Each writer owns its fields, by server-side apply."""

import hashlib

from hangar._controller.hub import HubClient
from hangar._features.encryption.keyring import PLAIN, Keyring
from hangar._features.encryption.resource import ENCRYPTED, Encryption, EncryptionStatus, KeyStatus
from hangar._features.encryption.scan import PLAIN_TEXT, StorageScan
from hangar._kube.model import Condition, ObjectMeta

ROTATION = "hangar-encryption"
PREFLIGHT = "kms-preflight"
HEALTH = "kms-health"
TOKEN = "kms-token"


def reporter(replica: str) -> str:
    return f"kms-health-reporter-{hashlib.sha256(replica.encode()).hexdigest()}"


class StatusWriter:
    def __init__(self, hub: HubClient) -> None:
        self._hub = hub
        self._written: dict[str, dict[str, EncryptionStatus]] = {}
        hub.informer(Encryption).listeners.append(self._forget)

    async def apply(self, encryption: Encryption, writer: str, status: EncryptionStatus) -> None:
        """What the writer had, and now leaves out, is removed."""
        written = self._written.setdefault(encryption.uid, {})
        if written.pop(writer, None) != status:
            wanted = Encryption(ObjectMeta.of(encryption.key, uid=encryption.uid), status=status)
            await self._hub.apply(wanted, "/status", writer)
        if status != EncryptionStatus():
            written[writer] = status

    async def set_condition(
        self, encryption: Encryption, writer: str, type: str, condition: Condition | None
    ) -> None:
        """For a condition that is trouble when it holds. None removes it."""
        latest = (self._hub.get(Encryption, encryption.key) or encryption).copy()
        if not ((before := latest.last_condition(type)) or condition):
            return
        if condition:
            latest.set_condition(condition)
        own = [found for found in latest.conditions if condition and found.type == type]
        await self.apply(encryption, writer, EncryptionStatus(own))
        if condition and condition.holds and not (before and before.reason == condition.reason):
            await self._hub.event(encryption, type, condition.message, warning=True)

    def _forget(self, before: Encryption | None, after: Encryption | None) -> None:
        if before and not (after and after.uid == before.uid):
            self._written.pop(before.uid, None)


def key_statuses(ring: Keyring, scan: StorageScan | None) -> list[KeyStatus]:
    listed = [(key.number, key.name, key.provider, key.created_at) for key in ring.keys]
    if ring.writer == PLAIN or (scan and scan.objects[PLAIN_TEXT]):
        listed.insert(0, (PLAIN, PLAIN_TEXT, "none", ""))
    return [
        KeyStatus(
            str(number),
            provider,
            "Write" if number == ring.writer else "Read",
            scan.objects[name] if scan else None,
            created_at,
        )
        for number, name, provider, created_at in listed
    ]


def encrypted(ring: Keyring, scan: StorageScan | None, before: Condition | None) -> Condition:
    def no(reason: str, message: str) -> Condition:
        return Condition.of(ENCRYPTED, False, reason, message)

    writer, target = ring.key(ring.writer), ring.key(ring.target)
    if not target:
        if ring.keys:
            return no("DecryptionInProgress", "The data is being decrypted.")
        return no("EncryptionDisabled", "No key is in use.")
    proven = ring.phase in ("Retiring", "Complete")
    still = before and before.holds and all(key.resources == target.resources for key in ring.keys)
    if not (writer and (proven or still)) or (scan and scan.objects[PLAIN_TEXT]):
        return no("EncryptionInProgress", "Some of the data may still be plain text.")
    # That also shows a mistyped name.
    listed = [r + " (none stored)" * bool(scan and r in scan.absent) for r in writer.resources]
    return Condition.of(ENCRYPTED, True, "EncryptionCompleted", f"Encrypted: {', '.join(listed)}.")
