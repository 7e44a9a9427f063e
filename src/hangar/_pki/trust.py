"""Bundles of CAs, and certificates that somebody else has issued."""

import ipaddress
from collections.abc import Iterable

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from hangar._pki import keys
from hangar._pki.certificates import KeyPair, extension_items
from hangar._support import clock

USAGES = {
    "serverAuth": ExtendedKeyUsageOID.SERVER_AUTH,
    "clientAuth": ExtendedKeyUsageOID.CLIENT_AUTH,
}
_MAX_CERTIFICATES = 32


def _load(bundle: bytes) -> list[x509.Certificate]:
    try:
        certificates = x509.load_pem_x509_certificates(bundle)
    except (ValueError, x509.InvalidVersion):
        raise ValueError("ca.crt is missing, or not PEM") from None
    if len(certificates) > _MAX_CERTIFICATES:
        raise ValueError(f"it has more than {_MAX_CERTIFICATES} certificates in one key")
    return certificates


def joined(*bundles: bytes) -> bytes:
    """Each certificate once, in an order that depends on nothing else."""
    pems = {c.public_bytes(serialization.Encoding.PEM) for b in bundles for c in _load(b)}
    return b"".join(sorted(pems))


def split(bundle: bytes) -> list[bytes]:
    return [c.public_bytes(serialization.Encoding.PEM) for c in _load(bundle)]


def _key_of(certificate: x509.Certificate) -> bytes:
    return keys.fingerprint(certificate.public_key())


def _signed(issuer: x509.Certificate, certificate: x509.Certificate) -> bool:
    try:
        certificate.verify_directly_issued_by(issuer)
    except (InvalidSignature, TypeError, UnsupportedAlgorithm, ValueError):
        return False
    return issuer.not_valid_after_utc > clock.now()


def anchors(chain: bytes, bundle: bytes) -> set[bytes]:
    """The fingerprints of the keys in `bundle` to which the chain's first certificate leads."""
    first, *others = _load(chain)
    reached = [first]
    for certificate in reached:
        reached += [c for c in others if c not in reached and _signed(c, certificate)]
    return {_key_of(ca) for ca in _load(bundle) if any(_signed(ca, c) for c in reached)}


def is_signed_by(chain: bytes, ca: bytes) -> bool:
    try:
        return _signed(_load(ca)[0], _load(chain)[0])
    except ValueError:
        return False


def overlap(one: bytes, other: bytes) -> bool:
    """Whether `other` trusts something that a CA of `one` signs."""
    cas = _load(other)
    return any(_key_of(a) == _key_of(b) or _signed(b, a) for a in _load(one) for b in cas)


def names_in(chain: bytes) -> list[str]:
    held = extension_items(_load(chain)[0], x509.SubjectAlternativeName)
    return sorted(str(n.value) for n in held if isinstance(n, x509.DNSName | x509.IPAddress))


def common_name(chain: bytes) -> str:
    found = _load(chain)[0].subject.get_attributes_for_oid(NameOID.COMMON_NAME)
    return str(found[-1].value) if found else ""


def _spellings(host: str) -> set[str]:
    try:
        return {str(ipaddress.ip_address(host))}
    except ValueError:
        return {host, f"*.{host.partition('.')[2]}"}


def check(pair: KeyPair, bundle: bytes, hosts: Iterable[str], usages: Iterable[str]) -> None:
    """Raises ValueError with the reason if a peer that trusts `bundle` would refuse it."""
    certificate, _ = pair.load()
    if certificate.not_valid_before_utc > clock.now():
        raise ValueError("the certificate is not valid yet")
    if not anchors(pair.certificate, bundle):
        raise ValueError("no valid CA in ca.crt has signed the certificate")
    held = {name.lower() for name in names_in(pair.certificate)}
    if missing := [host for host in hosts if not held & _spellings(host)]:
        raise ValueError(f"the certificate lacks the name {' and '.join(missing)}")
    allowed = extension_items(certificate, x509.ExtendedKeyUsage)
    if allowed and (missing := [usage for usage in usages if USAGES[usage] not in allowed]):
        raise ValueError(f"the certificate lacks the usage {' and '.join(missing)}")
