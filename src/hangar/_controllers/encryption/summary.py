"""A keyring and its last count, in the terms of the status."""

from hangar._controllers.encryption.census import PLAIN_TEXT
from hangar._controllers.encryption.rotation import Memory
from hangar._kube.objects import Object, pruned
from hangar._plan.conditions import Finding
from hangar._plan.encryption.keyring import PLAIN, Keyring


def keys(ring: Keyring, memory: Memory) -> list[Object]:
    counts = memory.objects
    listed = [(key.number, key.name, key.provider, key.created_at) for key in ring.keys]
    if ring.writer == PLAIN or (counts and counts[PLAIN_TEXT]):
        listed.insert(0, (PLAIN, PLAIN_TEXT, "none", ""))
    return [
        pruned(
            {
                "keyID": str(number),
                "provider": provider,
                "role": "Write" if number == ring.writer else "Read",
                "objects": None if counts is None else counts[name],
                "createdAt": created_at,
            }
        )
        for number, name, provider, created_at in listed
    ]


def encrypted(ring: Keyring, memory: Memory, before: Object) -> Finding:
    if ring.target == PLAIN:
        if ring.keys:
            return Finding(False, "DecryptionInProgress", "The data is being decrypted.")
        return Finding(False, "EncryptionDisabled", "No key is in use.")
    writer, target = ring.key(ring.writer), ring.key(ring.target)
    assert target
    proven = ring.phase in ("Retiring", "Complete")
    still = before.get("status") == "True" and all(
        key.resources == target.resources for key in ring.keys
    )
    if writer and (proven or still) and not (memory.objects and memory.objects[PLAIN_TEXT]):
        # That also shows a mistyped name.
        listed = [r + " (none stored)" * (r in memory.absent) for r in writer.resources]
        return Finding(True, "EncryptionCompleted", f"Encrypted: {', '.join(listed)}.")
    return Finding(False, "EncryptionInProgress", "Some of the data may still be plain text.")
