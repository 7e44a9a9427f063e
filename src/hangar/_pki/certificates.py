"""Issuing certificates, and judging whether one is still the certificate wanted."""

import ipaddress
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import lru_cache
from typing import Self

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from hangar._pki import keys
from hangar._support import clock

YEAR = timedelta(days=365)
_CLOCK_SKEW = timedelta(minutes=5)


@dataclass(frozen=True)
class Identity:
    common_name: str
    organizations: tuple[str, ...] = ()
    hosts: frozenset[str] = frozenset()
    """The names and addresses that it serves. Without any, it is a client's."""
    also_client: bool = False

    @property
    def subject(self) -> x509.Name:
        groups = [x509.NameAttribute(NameOID.ORGANIZATION_NAME, o) for o in self.organizations]
        return x509.Name([*groups, x509.NameAttribute(NameOID.COMMON_NAME, self.common_name)])

    @property
    def usages(self) -> list[x509.ObjectIdentifier]:
        server = [ExtendedKeyUsageOID.SERVER_AUTH] if self.hosts else []
        client = [ExtendedKeyUsageOID.CLIENT_AUTH] if self.also_client or not self.hosts else []
        return server + client

    @property
    def alternative_names(self) -> list[x509.GeneralName]:
        return [_general_name(host) for host in sorted(self.hosts)]


def _general_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)


@lru_cache(maxsize=32)  # A reconcile asks several things about each.
def _load_certificate(pem: bytes) -> x509.Certificate:
    try:
        certificate = x509.load_pem_x509_certificate(pem)
        _ = certificate.extensions, certificate.public_key()  # These are parsed late.
        return certificate
    except (
        UnsupportedAlgorithm,
        ValueError,
        x509.DuplicateExtension,
        x509.InvalidVersion,
        x509.UnsupportedGeneralNameType,
    ):
        raise ValueError("the certificate is not PEM") from None


def extension_items(certificate: x509.Certificate, kind: type) -> set[object]:
    values = [item.value for item in certificate.extensions if isinstance(item.value, kind)]
    return set(*values)


@dataclass(frozen=True)
class KeyPair:
    certificate: bytes
    key: bytes = field(repr=False)

    def load(self) -> tuple[x509.Certificate, keys.PrivateKey]:
        """Raises ValueError with the reason if the two are not a usable pair."""
        certificate, key = _load_certificate(self.certificate), keys.load(self.key)
        if certificate.public_key() != key.public_key():
            raise ValueError("the private key does not belong to the certificate")
        if certificate.not_valid_after_utc < clock.now():
            raise ValueError(f"the certificate expired on {certificate.not_valid_after_utc:%F}")
        return certificate, key

    @property
    def expiry(self) -> datetime:
        return _load_certificate(self.certificate).not_valid_after_utc

    @property
    def renewal_time(self) -> datetime:
        """Two thirds into its life, which leaves holders of copies time to fetch the next."""
        certificate = _load_certificate(self.certificate)
        start, end = certificate.not_valid_before_utc, certificate.not_valid_after_utc
        return start + (end - start) * 2 / 3


def _draft(
    subject: x509.Name, key: keys.PrivateKey, validity: timedelta, *, is_ca: bool
) -> x509.CertificateBuilder:
    usage = x509.KeyUsage(
        digital_signature=True,
        key_encipherment=True,
        key_cert_sign=is_ca,
        content_commitment=False,
        data_encipherment=False,
        key_agreement=False,
        crl_sign=False,
        encipher_only=False,
        decipher_only=False,
    )
    return (
        x509.CertificateBuilder()
        .subject_name(subject)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(clock.now() - min(_CLOCK_SKEW, validity / 10))
        .not_valid_after(clock.now() + validity)
        .add_extension(usage, critical=True)
        .add_extension(x509.BasicConstraints(ca=is_ca, path_length=None), critical=True)
    )


class Authority:
    def __init__(self, pair: KeyPair) -> None:
        """Raises ValueError with the reason if the pair cannot sign."""
        self.pair = pair
        self._certificate, self._key = pair.load()
        keys.check(pair.key)
        if not any(
            isinstance(extension.value, x509.BasicConstraints) and extension.value.ca
            for extension in self._certificate.extensions
        ):
            raise ValueError("the certificate is not a CA's")

    def __eq__(self, other: object) -> bool:
        """Whether what one signs passes for the other's."""
        ours = self._certificate.public_key()
        return isinstance(other, Authority) and other._certificate.public_key() == ours

    @classmethod
    def create(cls, name: str, algorithm: str | None = None, years: int = 10) -> Self:
        key, subject = keys.generate(algorithm), Identity(name).subject
        certificate = (
            _draft(subject, key, years * YEAR, is_ca=True)
            .issuer_name(subject)
            .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), False)
            .sign(key, hashes.SHA256())
        )
        return cls(_pair(certificate, key))

    def issue(
        self, identity: Identity, algorithm: str | None = None, validity: timedelta = YEAR
    ) -> KeyPair:
        return self.certify(identity, keys.generate(algorithm), validity)

    def certify(
        self, identity: Identity, key: keys.PrivateKey, validity: timedelta = YEAR
    ) -> KeyPair:
        draft = _draft(identity.subject, key, validity, is_ca=False).add_extension(
            x509.ExtendedKeyUsage(identity.usages), False
        )
        if identity.hosts:
            names = x509.SubjectAlternativeName(identity.alternative_names)
            draft = draft.add_extension(names, False)
        return _pair(self._sign(draft), key)

    def cross_sign(self, other: "Authority") -> bytes:
        """With this in its chain, what `other` signs passes with those who trust only us."""
        key, remaining = other._key, other.pair.expiry - clock.now()
        draft = _draft(other._certificate.subject, key, remaining, is_ca=True).add_extension(
            x509.SubjectKeyIdentifier.from_public_key(key.public_key()), False
        )
        return self._sign(draft).public_bytes(serialization.Encoding.PEM)

    def _sign(self, draft: x509.CertificateBuilder) -> x509.Certificate:
        for extension in self._certificate.extensions:
            if isinstance(own := extension.value, x509.SubjectKeyIdentifier):
                issuer = x509.AuthorityKeyIdentifier.from_issuer_subject_key_identifier(own)
                draft = draft.add_extension(issuer, False)
        return draft.issuer_name(self._certificate.subject).sign(self._key, hashes.SHA256())

    @property
    def name(self) -> str:
        return self._certificate.subject.rfc4514_string()

    def vouches_for(self, pair: KeyPair, common_name: str) -> bool:
        """Whether the holder of `pair` can log in under that name."""
        try:
            certificate, _ = pair.load()
            certificate.verify_directly_issued_by(self._certificate)
        except (InvalidSignature, TypeError, ValueError):
            return False
        held = certificate.subject.get_attributes_for_oid(NameOID.COMMON_NAME)
        return [attribute.value for attribute in held] == [common_name]

    def fault(
        self, pair: KeyPair, identity: Identity, algorithm: str | None = None, ageing: bool = True
    ) -> str | None:
        """Why `pair` must be issued again, if it must."""
        try:
            certificate, key = pair.load()
        except ValueError as error:
            return str(error)
        try:
            certificate.verify_directly_issued_by(self._certificate)
        except (InvalidSignature, TypeError, ValueError):
            return "another CA signed it"
        if set(certificate.subject) != set(identity.subject):
            return "its subject differs"
        hosts = extension_items(certificate, x509.SubjectAlternativeName)
        if hosts != set(identity.alternative_names):
            return "its names and addresses differ"
        if not extension_items(certificate, x509.ExtendedKeyUsage).issuperset(identity.usages):
            return "it lacks a usage"
        if algorithm and keys.algorithm_of(key) != algorithm:
            return f"its key is not {algorithm}"
        if ageing and pair.renewal_time <= clock.now():
            return "it expires soon"
        return None


def _pair(certificate: x509.Certificate, key: keys.PrivateKey) -> KeyPair:
    return KeyPair(certificate.public_bytes(serialization.Encoding.PEM), keys.private_pem(key))


def public_key_hash(certificate: bytes) -> str:
    """What `kubeadm join --discovery-token-ca-cert-hash` pins."""
    return f"sha256:{keys.fingerprint(_load_certificate(certificate).public_key()).hex()}"
