"""Vault's Transit engine."""

import asyncio
import base64
import json
import math
import ssl
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from typing import Any
from urllib.parse import quote

import aiohttp

from hangar._kms.protocol import KmsError, Lease, LoginRefused, Wrapped
from hangar._kms.server import Credentials
from hangar._kms.settings import Vault
from hangar._support import tls

_REQUEST_SECONDS = 3
_MAX_ANSWER_BYTES = 2**22
# After this long, Vault forgets a failed login.
_LOCKOUT_SECONDS = 15 * 60
_FOREVER = 2**31 - 1


class _Refused(KmsError):
    def __init__(self, code: int, path: str, errors: object) -> None:
        self.code = code
        self.words = " ".join(
            " ".join(map(str, errors if isinstance(errors, list) else [])).split()
        )
        advice = {
            403: "Check the credential and its policy.",
            404: "Check the mount and the key's name.",
            503: "Unseal Vault, or wait for it.",
        }.get(code, "Check the address, the mount and the key.")
        words = f": {self.words[:300]}" if self.words else ""
        super().__init__(f"Vault answers {path} with {code}{words}. {advice}")


@contextmanager
def _understood() -> Iterator[None]:
    try:
        yield
    except (KeyError, TypeError, ValueError):
        raise KmsError("The answer is not Vault Transit's. Check the address and mount.") from None


def _day(timestamp: float) -> str:
    """No finer, so that asking again gives the same."""
    return f"{datetime.fromtimestamp(timestamp, UTC):%Y-%m-%d}"


class Transit:
    def __init__(self, settings: Vault, credentials: Credentials) -> None:
        self._settings = settings
        self._credentials = credentials
        self._session = aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(_REQUEST_SECONDS))
        self._logging_in = asyncio.Lock()
        self._trust: tuple[str, ssl.SSLContext] | None = None
        self._login: dict[str, str] = {}
        self._token = ""
        self._renew_at = 0.0
        self._refusal: tuple[float, KmsError] | None = None

    async def close(self) -> None:
        await self._session.close()

    async def encrypt(self, plaintext: bytes) -> Wrapped:
        # Read first: asked to encrypt with a mistyped name, Vault may make that key.
        key = await self._call("GET", "keys")
        with _understood():
            version = int(key["latest_version"])
            # The time tells a key from an earlier one of its name.
            made = key["keys"][str(version)]
            made = made["creation_time"] if isinstance(made, dict) else made
            body = {"plaintext": base64.b64encode(plaintext).decode(), "key_version": version}
            ciphertext = str((await self._call("POST", "encrypt", body))["ciphertext"])
        name = f"{self._settings.mount}/{self._settings.key}"
        return Wrapped(ciphertext.encode(), f"vault:{name}:v{version}:{made}")

    async def decrypt(self, wrapped: Wrapped) -> bytes:
        body = {"ciphertext": wrapped.ciphertext.decode(errors="replace")}
        with _understood():
            return base64.b64decode((await self._call("POST", "decrypt", body))["plaintext"])

    async def renew(self) -> Lease:
        token = await self._current_token()
        try:
            found = (await self._request("GET", "auth/token/lookup-self", None, token))["data"]
        except _Refused as refusal:
            if refusal.code != 403:
                raise
            await self._call("GET", "keys")  # It raises if the token has ended.
            return Lease(_FOREVER, "may end at any time, as it lacks Vault's default policy")
        with _understood():
            seconds, end = found["ttl"] or _FOREVER, await self._end_of(token, found)
            if end:
                return Lease(seconds, f"ends on {_day(end)}, however often it is renewed")
            if found["num_uses"]:
                return Lease(seconds, "ends after a number of uses")
            return Lease(seconds, "" if found["orphan"] else "ends when its parent token does")

    async def _end_of(self, token: str, found: dict[str, Any]) -> float | None:
        """Renews it, which is the only way to learn the maximum TTL of its mount or role."""
        if not (found["expire_time"] and found["renewable"]):
            return time.time() + found["ttl"] if found["expire_time"] else None
        path = "auth/token/renew-self"
        longest = await self._request("POST", path, {"increment": _FOREVER}, token)
        await self._request("POST", path, {"increment": found["creation_ttl"]}, token)
        # A periodic token ignores the increment. For any other, Vault warns that it is capped.
        if longest.get("warnings") and not found.get("period"):
            return float(time.time() + longest["auth"]["lease_duration"])
        fixed = found["explicit_max_ttl"]
        return float(found["creation_time"] + fixed) if fixed else None

    async def _call(self, method: str, action: str, body: object = None) -> Any:
        path = f"{self._settings.mount}/{action}/{self._settings.key}"
        token = await self._current_token()
        try:
            answer = await self._request(method, path, body, token)
        except _Refused as refusal:
            if refusal.code != 403 or "token" in self._credentials:
                raise
            answer = await self._request(method, path, body, await self._current_token(token))
        return answer.get("data")

    async def _current_token(self, ended: str = "") -> str:
        async with self._logging_in:
            names = ["token"] if "token" in self._credentials else ["role-id", "secret-id"]
            login = {name.replace("-", "_"): self._credentials[name] for name in names}
            if login != self._login:
                self._login, self._token, self._refusal = login, login.get("token", ""), None
                self._renew_at = 0
            if self._token in ("", ended):
                await self._log_in()
            elif time.monotonic() >= self._renew_at:
                self._renew_at = time.monotonic() + 60
                with suppress(_Refused):  # Not every token can be renewed.
                    self._take(
                        await self._request("POST", "auth/token/renew-self", {}, self._token)
                    )
            return self._token

    async def _log_in(self) -> None:
        if self._refusal and time.monotonic() < self._refusal[0]:
            raise self._refusal[1].with_traceback(None)
        path = f"auth/{self._settings.app_role_mount}/login"
        try:
            self._take(await self._request("POST", path, self._login))
        except _Refused as refusal:
            if refusal.code not in (400, 403):
                raise
            error = LoginRefused(
                f"The login is refused at {path}: {refusal.words[:300]}. "
                "Check role-id and secret-id."
            )
            self._refusal = time.monotonic() + _LOCKOUT_SECONDS, error
            raise error from None

    def _take(self, answer: dict[str, Any]) -> None:
        with _understood():
            self._token = str(answer["auth"]["client_token"])
            self._renew_at = time.monotonic() + (answer["auth"]["lease_duration"] / 3 or math.inf)

    def _tls(self) -> ssl.SSLContext:
        ca = ""
        if "ca.crt" in self._credentials:
            ca = self._credentials["ca.crt"]
        if not self._trust or self._trust[0] != ca:
            try:
                self._trust = ca, tls.client_context(ca.encode())
            except ssl.SSLError:
                raise KmsError("The credential ca.crt is not PEM. Correct it.") from None
        return self._trust[1]

    async def _request(
        self, method: str, path: str, body: object, token: str = ""
    ) -> dict[str, Any]:
        settings, address = self._settings, self._settings.address.rstrip("/")
        if not (token.isascii() and token.isprintable()):
            raise KmsError("The token is not one line of plain text. Correct it.")
        headers = {"X-Vault-Token": token, "X-Vault-Namespace": settings.namespace}
        try:
            async with self._session.request(
                method,
                f"{address}/v1/{quote(path)}",
                json=body,
                headers={name: value for name, value in headers.items() if value},
                ssl=self._tls(),
                server_hostname=settings.server_name if address.startswith("https") else None,
                allow_redirects=False,  # They would take the token elsewhere.
            ) as response:
                content = b""
                async for chunk in response.content.iter_any():
                    if len(content := content + chunk) > _MAX_ANSWER_BYTES:
                        raise KmsError(f"{address} answers with more than 4 MiB. Check it.")
        except aiohttp.ClientConnectorCertificateError as error:
            cause = getattr(error.certificate_error, "verify_message", "it is not valid")
            raise KmsError(
                f"The certificate of {address} is refused: {cause}. Check ca.crt and serverName."
            ) from None
        except (aiohttp.ClientError, TimeoutError, ValueError):
            raise KmsError(
                f"Vault does not answer at {address}. Check the address, and that it runs."
            ) from None
        answer: dict[str, Any] = {}
        with suppress(TypeError, ValueError, RecursionError):
            answer = dict(json.loads(content))
        if response.status != 200:
            raise _Refused(response.status, path, answer.get("errors"))
        return answer
