"""What a tenant's CA Secret holds during and after a rotation. See docs/reference/formats.md."""

import json
from collections.abc import Mapping
from typing import NamedTuple, Self

from hangar._pki import trust
from hangar._pki.certificates import public_key_hash

FORMAT = 1
RECORD = "rotation.json"
TRUSTED = "trusted.crt"
CROSS = "cross.crt"
"""Each CA as the one before it has signed it, newest first."""
NEXT_CA, NEXT_KEY, NEXT_SIGNER = "next.crt", "next.key", "next-sa.key"
PREVIOUS = "previous.crt"
KEYS = (RECORD, TRUSTED, CROSS, NEXT_CA, NEXT_KEY, NEXT_SIGNER, PREVIOUS)


class Record(NamedTuple):
    phase: str
    since: str
    origin: str
    """The hash of the first CA's key."""
    current: str
    """That of the CA of which this speaks."""

    @classmethod
    def of(cls, data: Mapping[str, bytes]) -> Self:
        """One that is about another CA, as after a replacement by hand, counts for nothing."""
        current = public_key_hash(data["ca.crt"])
        try:
            stored = json.loads(data.get(RECORD, b"{}"))
            if stored.get("format", FORMAT) > FORMAT:
                raise ValueError(f"{RECORD} is a newer Hangar's")
            if stored.get("current") == current:
                return cls(*(str(stored[field]) for field in cls._fields))
        except (AttributeError, KeyError, TypeError, json.JSONDecodeError):
            raise ValueError(f"{RECORD} is damaged") from None
        return cls("Complete", "", current, current)

    def encode(self) -> bytes:
        return json.dumps({"format": FORMAT, **self._asdict()}).encode()


def carried(data: Mapping[str, bytes]) -> dict[str, bytes]:
    """The keys of a rotation that still hold. Raises ValueError if they are unusable."""
    if not Record.of(data).since:
        return {}
    held = {key: data[key] for key in KEYS if key in data}
    others = [held[key] for key in (NEXT_CA, PREVIOUS) if key in held]
    # The CA that signs comes first: `kubeadm join` commands pin that one.
    return held | {TRUSTED: b"".join(map(trust.joined, [data["ca.crt"], *others]))}


def is_rotated_from(present: Mapping[str, bytes], earlier: Mapping[str, bytes]) -> bool:
    try:
        now, then = Record.of(present), Record.of(earlier)
    except (KeyError, ValueError):
        return False
    return bool(now.since) and now.origin == then.origin and now.since >= then.since


def trusted(data: Mapping[str, bytes]) -> bytes:
    return data.get(TRUSTED) or data["ca.crt"]
