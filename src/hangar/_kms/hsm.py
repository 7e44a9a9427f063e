"""An AES key in a PKCS#11 token."""

import asyncio
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, TypeVar

import pkcs11

from hangar._kms.protocol import KmsError, LoginRefused, Wrapped
from hangar._kms.server import Credentials
from hangar._kms.settings import Pkcs11

Result = TypeVar("Result")

_NONCE_BYTES = 12
_BAD_PIN = (pkcs11.PinIncorrect, pkcs11.PinInvalid, pkcs11.PinLenRange, pkcs11.PinLocked)


def _gcm(nonce: bytes) -> dict[str, Any]:
    return {"mechanism": pkcs11.Mechanism.AES_GCM, "mechanism_param": pkcs11.GCMParams(nonce)}


class Token:
    """Of the keys with the label, the one with the highest ID writes."""

    def __init__(self, settings: Pkcs11, credentials: Credentials) -> None:
        self._settings = settings
        self._credentials = credentials
        self._thread = ThreadPoolExecutor(1)  # A session does one thing at a time.
        self._library: Any = None
        self._session: Any = None
        self._refused_pin: str | None = None

    async def close(self) -> None:
        self._thread.shutdown(wait=False, cancel_futures=True)

    async def encrypt(self, plaintext: bytes) -> Wrapped:
        def work(keys: dict[str, Any]) -> Wrapped:
            (key_id, key), nonce = keys.popitem(), os.urandom(_NONCE_BYTES)
            return Wrapped(nonce + key.encrypt(plaintext, **_gcm(nonce)), key_id)

        return await self._run(work)

    async def decrypt(self, wrapped: Wrapped) -> bytes:
        def work(keys: dict[str, Any]) -> bytes:
            nonce, sealed = wrapped.ciphertext[:_NONCE_BYTES], wrapped.ciphertext[_NONCE_BYTES:]
            if wrapped.key_id not in keys or not sealed:
                raise KmsError(f"The token has no key {wrapped.key_id[:200]!r}. Put it back.")
            return bytes(keys[wrapped.key_id].decrypt(sealed, **_gcm(nonce)))

        return await self._run(work)

    async def _run(self, work: Callable[[dict[str, Any]], Result]) -> Result:
        def guarded() -> Result:
            try:
                return work(self._keys())
            except pkcs11.PKCS11Error as error:
                self._reset()
                raise KmsError(
                    f"The token {self._settings.token} fails with {type(error).__name__}. "
                    "Check that it is there, and that the key may be used for AES-GCM."
                ) from None

        return await asyncio.get_running_loop().run_in_executor(self._thread, guarded)

    def _keys(self) -> dict[str, Any]:
        """By key ID, with the one that writes last."""
        label = self._settings.key
        self._session = self._session or self._open()
        wanted = {
            pkcs11.Attribute.CLASS: pkcs11.ObjectClass.SECRET_KEY,
            pkcs11.Attribute.KEY_TYPE: pkcs11.KeyType.AES,
            pkcs11.Attribute.LABEL: label,
        }
        found = sorted(self._session.get_objects(wanted), key=lambda key: int.from_bytes(key.id))
        keys = {f"pkcs11:{label}:{key.id.hex()}": key for key in found}
        if not keys or len(keys) < len(found):
            fault = "several AES keys with one ID and" if keys else "no AES key with"
            raise KmsError(
                f"The token {self._settings.token} has {fault} the label {label}. Correct that."
            )
        return keys

    def _open(self) -> Any:
        settings, pin = self._settings, self._credentials["pin"]
        try:
            self._library = self._library or pkcs11.lib(settings.module)
        except (pkcs11.PKCS11Error, RuntimeError) as error:
            cause = str(error).rpartition(f"{settings.module}: ")[2] or type(error).__name__
            raise KmsError(f"{settings.module} does not load: {cause}. Check the path.") from None
        if pin != self._refused_pin:
            try:
                return self._library.get_token(token_label=settings.token).open(user_pin=pin)
            except pkcs11.NoSuchToken:
                self._reset()
                raise KmsError(
                    f"There is no token {settings.token}. Check its label, and give the plugin "
                    "any variables that the module needs, with --env."
                ) from None
            except _BAD_PIN:
                self._refused_pin = pin
        raise LoginRefused(f"The login is refused by the token {settings.token}. Check the PIN.")

    def _reset(self) -> None:
        """Only then does a module look for its tokens again."""
        self._session = None
        with suppress(pkcs11.PKCS11Error):
            self._library.reinitialize()
