import base64
import hashlib
import json
from collections.abc import Callable

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.hazmat.primitives.asymmetric.types import CertificatePublicKeyTypes

PrivateKey = ec.EllipticCurvePrivateKey | rsa.RSAPrivateKey

_MAX_BITS = 8192
_checked: set[bytes] = set()

DEFAULT_ALGORITHM = "ECDSA-P256"
ALGORITHMS: dict[str, Callable[[], PrivateKey]] = {
    "ECDSA-P256": lambda: ec.generate_private_key(ec.SECP256R1()),
    "RSA-2048": lambda: rsa.generate_private_key(65537, 2048),
    "RSA-3072": lambda: rsa.generate_private_key(65537, 3072),
    "RSA-4096": lambda: rsa.generate_private_key(65537, 4096),
}


def generate(algorithm: str | None = None) -> PrivateKey:
    return ALGORITHMS[algorithm or DEFAULT_ALGORITHM]()


def algorithm_of(key: PrivateKey) -> str:
    return f"{'RSA-' if isinstance(key, rsa.RSAPrivateKey) else 'ECDSA-P'}{key.key_size}"


def load(pem: bytes) -> PrivateKey:
    try:
        # Checking an RSA key's primes takes longer than a whole reconcile. See `check`.
        key = serialization.load_pem_private_key(pem, None, unsafe_skip_rsa_key_validation=True)
    except (TypeError, ValueError, UnsupportedAlgorithm):
        raise ValueError("the private key is not unencrypted PEM") from None
    if not isinstance(key, PrivateKey):
        raise ValueError("the private key is neither RSA nor ECDSA")
    if key.key_size > _MAX_BITS:
        raise ValueError(f"the private key has more than {_MAX_BITS} bits")
    return key


def check(pem: bytes) -> None:
    """For a key that is to sign, as a malformed one can hang OpenSSL."""
    if (digest := hashlib.sha256(pem).digest()) not in _checked:
        try:
            serialization.load_pem_private_key(pem, None)
        except ValueError:
            raise ValueError("the private key is malformed") from None
        _checked.add(digest)


def private_pem(key: PrivateKey) -> bytes:
    return key.private_bytes(
        serialization.Encoding.PEM,
        serialization.PrivateFormat.TraditionalOpenSSL,
        serialization.NoEncryption(),
    )


def key_id(pem: bytes) -> str:
    """Of a private key's public half."""
    return hashlib.sha256(public_pem(load(pem))).hexdigest()[:16]


def public_pem(key: PrivateKey) -> bytes:
    return key.public_key().public_bytes(
        serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo
    )


def fingerprint(key: CertificatePublicKeyTypes) -> bytes:
    """The SHA-256 by which kubeadm pins a CA, and a token names its signer."""
    form = serialization.Encoding.DER, serialization.PublicFormat.SubjectPublicKeyInfo
    return hashlib.sha256(key.public_bytes(*form)).digest()


def has_signed(private_key: bytes, token: bytes) -> bool:
    """By the key ID in the token's header."""
    own = fingerprint(load(private_key).public_key())
    expected = base64.urlsafe_b64encode(own).rstrip(b"=").decode()
    try:
        header = json.loads(base64.urlsafe_b64decode(token.partition(b".")[0] + b"=="))
        return bool(header["kid"] == expected)
    except (KeyError, TypeError, ValueError, RecursionError):
        return False
