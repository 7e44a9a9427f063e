"""Who a caller is, and how the tenant and providers are told."""

import time
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple
from urllib.parse import quote

import jwt
from cryptography import x509
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID
from OpenSSL import crypto

from hangar._pki import keys
from hangar._support.errors import HangarError

ISSUER = "kubehangar.io/gateway"
ASSERTION_SECONDS = 120
_ALGORITHM = "ES256"

Headers = list[tuple[bytes, bytes]]


class Refusal(HangarError):
    """Becomes the gateway's own answer."""

    def __init__(self, code: int, message: str) -> None:
        super().__init__(message)
        self.code = code


class User(NamedTuple):
    name: str
    groups: Sequence[str] = ()
    extra: dict[str, list[str]] = {}

    def headers(self) -> Headers:
        named = [("X-Remote-User", self.name), *(("X-Remote-Group", g) for g in self.groups)]
        for key, values in self.extra.items():
            named += [(f"X-Remote-Extra-{quote(key, '')}", value) for value in values]
        # HTTP would trim it into somebody else's name.
        if not all(value and value == value.strip() and value.isprintable() for _, value in named):
            raise Refusal(401, "Your name or a group cannot stand in a header. Connect by SNI.")
        return [(name.encode(), value.encode()) for name, value in named]


@lru_cache(256)
def _store(bundle: str) -> crypto.X509Store:
    store = crypto.X509Store()
    store.set_flags(crypto.X509StoreFlags.PARTIAL_CHAIN)
    for certificate in x509.load_pem_x509_certificates(bundle.encode()):
        store.add_cert(crypto.X509.from_cryptography(certificate))
    return store


def _is_for_clients(certificate: x509.Certificate) -> bool:
    fitting = {ExtendedKeyUsageOID.CLIENT_AUTH, ExtendedKeyUsageOID.ANY_EXTENDED_KEY_USAGE}
    usages = [
        e.value for e in certificate.extensions if isinstance(e.value, x509.ExtendedKeyUsage)
    ]
    return all(fitting.intersection(usage) for usage in usages)


def certified(chain: Sequence[crypto.X509], bundle: str) -> User | None:
    """As an API server with those CAs would read the chain, of which the first is the client's."""
    try:
        checked = crypto.X509StoreContext(_store(bundle), chain[0], chain[1:]).get_verified_chain()
        path = [certificate.to_cryptography() for certificate in checked]
        common, groups = (
            [str(attribute.value) for attribute in path[0].subject.get_attributes_for_oid(oid)]
            for oid in (NameOID.COMMON_NAME, NameOID.ORGANIZATION_NAME)
        )
        return User(common[-1], groups) if common and all(map(_is_for_clients, path)) else None
    except (
        crypto.X509StoreContextError,
        ValueError,
        x509.DuplicateExtension,
        x509.InvalidVersion,
    ):
        return None


class Notary:
    """Its assertions tell a provider who calls, and let it act as that caller for a moment."""

    def __init__(self, key: bytes) -> None:
        self._key = keys.load(key)
        self._id = keys.key_id(key)
        self._head = self._sign({}).partition(".")[0] + "."

    def _sign(self, claims: dict[str, Any]) -> str:
        return jwt.encode(claims, self._key, _ALGORITHM, {"kid": self._id})

    def key_set(self) -> dict[str, Any]:
        public = jwt.get_algorithm_by_name(_ALGORITHM).to_jwk(self._key.public_key(), as_dict=True)
        return {"keys": [public | {"kid": self._id, "alg": _ALGORITHM, "use": "sig"}]}

    def attest(self, tenant: str, user: User, provider: str) -> str:
        claims = {"iss": ISSUER, "aud": provider, "exp": int(time.time()) + ASSERTION_SECONDS}
        about = {"sub": user.name, "groups": list(user.groups), "extra": user.extra}
        return self._sign(claims | about | {"tenant": tenant})

    def is_ours(self, token: str) -> bool:
        return token.startswith(self._head)

    def attested(self, token: str, tenant: str, providers: Sequence[str]) -> User:
        try:
            claims = jwt.decode(
                token, self._key.public_key(), [_ALGORITHM], audience=providers, issuer=ISSUER
            )
            if claims["tenant"] == tenant:
                return User(claims["sub"], claims["groups"], claims["extra"])
        except jwt.InvalidTokenError:
            pass
        raise Refusal(401, "That assertion has expired, or is not for this tenant.")
