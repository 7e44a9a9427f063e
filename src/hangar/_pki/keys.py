from collections.abc import Callable

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa

PrivateKey = ec.EllipticCurvePrivateKey | rsa.RSAPrivateKey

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
        # Checking an RSA key's primes takes longer than a whole pass, and keys here are the
        # owner's own.
        key = serialization.load_pem_private_key(pem, None, unsafe_skip_rsa_key_validation=True)
    except (TypeError, ValueError, UnsupportedAlgorithm):
        raise ValueError("the private key is not unencrypted PEM") from None
    if not isinstance(key, PrivateKey):
        raise ValueError("the private key is neither RSA nor ECDSA")
    return key


def private_pem(key: PrivateKey) -> bytes:
    return key.private_bytes(
        serialization.Encoding.PEM,
        serialization.PrivateFormat.TraditionalOpenSSL,
        serialization.NoEncryption(),
    )


def public_pem(key: PrivateKey) -> bytes:
    return key.public_key().public_bytes(
        serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo
    )
