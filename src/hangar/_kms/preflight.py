"""Whether a plugin does all that an API server relies on."""

import os
import re

from hangar._kms.protocol import HEALTHY, KmsError, LoginRefused, Plugin, Status, Wrapped

_MAX_BYTES = 1024
_MAX_ANNOTATION_BYTES = 32768
_LABEL = "[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?"


def check_status(status: Status) -> None:
    if status.healthz != HEALTHY:
        raise KmsError(status.healthz or "The plugin's Status has no healthz.")
    if status.version not in ("v2", "v2beta1"):
        raise KmsError(f"The plugin speaks {status.version[:40]!r}, not v2. Use another.")
    _check_size("key ID", status.key_id.encode())


def _check_size(what: str, value: bytes) -> None:
    if not 0 < len(value) <= _MAX_BYTES:
        raise KmsError(
            f"The plugin's {what} has {len(value)} bytes, and an API server takes 1 to "
            f"{_MAX_BYTES}. Use another plugin."
        )


def _check_wrapped(wrapped: Wrapped, seed: bytes, status: Status) -> None:
    _check_size("ciphertext", wrapped.ciphertext)
    if wrapped.key_id != status.key_id:
        raise KmsError(
            f"Status names the key {status.key_id[:200]!r}, and Encrypt {wrapped.key_id[:200]!r}. "
            "An API server needs them to agree."
        )
    if any(seed in part for part in (wrapped.ciphertext, *dict(wrapped.annotations).values())):
        raise KmsError("What Encrypt returns holds the plaintext. Use another plugin.")
    for name, _ in wrapped.annotations:
        if len(name) > 253 or not re.fullmatch(rf"{_LABEL}(\.{_LABEL})+\.?", name):
            raise KmsError(
                f"Encrypt returns the annotation {name[:80]!r}, which is not a domain name. "
                "Use another plugin."
            )
    if sum(len(name) + len(value) for name, value in wrapped.annotations) > _MAX_ANNOTATION_BYTES:
        raise KmsError(
            f"Encrypt returns more than {_MAX_ANNOTATION_BYTES} bytes of annotations. "
            "Use another plugin."
        )


async def _check_login(plugin: Plugin) -> None:
    """Status has only words for its trouble, and Encrypt has a code."""
    try:
        await plugin.encrypt(b"-")
    except LoginRefused:
        raise
    except KmsError:
        return


async def check(plugin: Plugin) -> tuple[bytes, Wrapped]:
    """Returns random bytes, and what the plugin made of them."""
    if (status := await plugin.status()).healthz != HEALTHY:
        await _check_login(plugin)
    check_status(status)
    _check_wrapped(wrapped := await plugin.encrypt(seed := os.urandom(32)), seed, status)
    if await plugin.decrypt(wrapped) != seed:
        raise KmsError("Decrypt does not return what Encrypt was given. Use another plugin.")
    return seed, wrapped
