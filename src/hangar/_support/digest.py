import hashlib

import msgspec


def digest(value: object) -> str:
    """Short, and the same whatever the order of mappings' keys."""
    return hashlib.sha256(msgspec.json.encode(value, order="sorted")).hexdigest()[:16]
