"""Stored values, as an API server encrypts them with secretbox or KMS v2."""

import hashlib
import hmac
import re
from typing import Any, NamedTuple

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDFExpand
from google.protobuf.message import DecodeError
from nacl.exceptions import CryptoError
from nacl.secret import SecretBox

from hangar._kms.protocol import MESSAGES, Wrapped

MARK = b"k8s:enc:"
_HEAD = re.compile(rb"k8s:enc:([a-z]+:v[12]):([^:]{0,400}):")
_KMS = b"kms:v2"
_DERIVED_FROM_SEED = 1
_INFO, _NONCE = 32, 12


class Sealed(NamedTuple):
    key: str
    """The provider's name up to the resource. All of it, if it is not one of Hangar's."""
    resource: str
    body: bytes
    wrapped: Wrapped | None = None
    """The seed, under a KMS."""

    def open(self, secret: bytes, path: bytes) -> bytes:
        """With a local key or the seed. Raises ValueError if it is another."""
        try:
            if not self.wrapped:
                return SecretBox(secret).decrypt(self.body)
            info, nonce = self.body[:_INFO], self.body[_INFO : _INFO + _NONCE]
            return _cipher(secret, info).decrypt(nonce, self.body[_INFO + _NONCE :], path)
        except (CryptoError, InvalidTag):
            raise ValueError from None


def _cipher(seed: bytes, info: bytes) -> AESGCM:
    return AESGCM(HKDFExpand(SHA256(), 32, info).derive(seed))


def parse(value: bytes | None) -> Sealed | None:
    """None for plain text."""
    if not (value and value.startswith(MARK)):
        return None
    if not (head := _HEAD.match(value)):
        return Sealed("?", "", b"")
    key, _, resource = head[2].decode(errors="replace").partition("_")
    if head[1] != _KMS:
        return Sealed(key, resource, value[head.end() :])
    try:
        envelope: Any = MESSAGES["EncryptedObject"].FromString(value[head.end() :])
    except DecodeError:
        return Sealed("?", "", b"")
    return Sealed(key, resource, envelope.data, Wrapped.of(envelope))


def seal(plain: bytes, name: str, secret: bytes, wrapped: Wrapped | None, path: bytes) -> bytes:
    """The same each time, so that a copy can be compared with its source."""
    unique = hmac.digest(secret, hashlib.sha256(path).digest() + plain, "sha512")
    if not wrapped:
        body = SecretBox(secret).encrypt(plain, unique[: SecretBox.NONCE_SIZE])
        return b"%bsecretbox:v1:%b:%b" % (MARK, name.encode(), body)
    info, nonce = unique[:_INFO], unique[_INFO : _INFO + _NONCE]
    data = info + nonce + _cipher(secret, info).encrypt(nonce, plain, path)
    envelope = MESSAGES["EncryptedObject"](
        data=data, source_type=_DERIVED_FROM_SEED, **wrapped.fields()
    )
    return b"%b%b:%b:%b" % (MARK, _KMS, name.encode(), envelope.SerializeToString())
