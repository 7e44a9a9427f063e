"""A tenant's keys, and the steps from one to the next. See docs/reference/formats.md.

    Distributing -> Promoting -> Rewriting -> Retiring -> Complete

A key writes only once every replica reads it, and goes only once no value is under it.
"""

import base64
import hmac
import os
from collections.abc import Collection, Mapping
from typing import Any, Literal, Self

import msgspec
from msgspec.structs import replace

from hangar._features.encryption.resource import Encryption, EncryptionSpec, KeyProvider
from hangar._pki.certificates import YEAR, Authority, Identity
from hangar._support import clock
from hangar._support.digest import digest

FORMAT = 1
PLAIN = 0
"""The number that stands for no encryption."""
MAX_KEYS = 8
KEPT_RETIRED = 10

Phase = Literal["Distributing", "Promoting", "Rewriting", "Retiring", "Complete"]


class _Stored(msgspec.Struct, frozen=True, rename="camel"):
    pass


class Sample(_Stored, frozen=True):
    """Random bytes as a remote key has encrypted them. What opens it is that key."""

    sha256: bytes
    ciphertext: bytes
    key_id: str
    annotations: tuple[tuple[str, bytes], ...] = ()


class Remote(_Stored, frozen=True):
    provider: dict[str, Any]
    """As in the spec."""
    sample: Sample
    credentials: dict[str, bytes] = {}
    config_hash: str = ""

    @property
    def has_token(self) -> bool:
        """With AppRole, the plugin gets a new token whenever it needs one."""
        return "vault" in self.provider and "token" in self.credentials

    @property
    def settings(self) -> list[dict[str, Any]]:
        """What the plugin runs with, wherever its credentials come from."""
        return [{**own, "secretRef": kind} for kind, own in self.provider.items()]


class Key(_Stored, frozen=True):
    number: int
    name: str
    """It is in every value, and no other tenant's key has it."""
    created_at: str
    resources: tuple[str, ...]
    secret: bytes = b""
    remote: Remote | None = None

    def __repr__(self) -> str:
        return f"Key({self.name})"

    @property
    def provider(self) -> str:
        return next(iter(self.remote.provider), "") if self.remote else "local"

    def without_credentials(self) -> Self:
        return replace(self, remote=self.remote and replace(self.remote, credentials={}))


class Keyring(_Stored, frozen=True):
    format: int
    salt: bytes
    relay_ca: bytes
    relay_identity: bytes
    keys: tuple[Key, ...] = ()
    retired: tuple[Key, ...] = ()
    phase: Phase = "Complete"
    writer: int = PLAIN
    target: int = PLAIN
    last_number: int = 0
    remote_id: str = ""
    """The version of the writer's remote key that values must be under."""
    answered: str = ""
    """The last request for a rotation."""

    def __repr__(self) -> str:
        return f"Keyring({self.keys}, {self.phase}, writer={self.writer}, target={self.target})"

    @classmethod
    def new(cls) -> Self:
        authority = Authority.create("kms-relay-ca", years=100)
        both = Identity("kms-relay", hosts=frozenset(["localhost"]), also_client=True)
        pair = authority.issue(both, validity=100 * YEAR)
        return cls(FORMAT, os.urandom(16), authority.pair.certificate, pair.certificate + pair.key)

    def key(self, number: int) -> Key | None:
        return next((key for key in self.keys if key.number == number), None)

    @property
    def stamp(self) -> str:
        """Changes whenever replicas must be replaced. A new one takes a new seed from its KMS."""
        keys = [(key.name, key.remote and key.remote.settings) for key in self.keys]
        return digest([keys, self.writer, self.remote_id])

    def as_spec(self, encryption: Encryption | None) -> EncryptionSpec:
        """Of the key that writes. The resource's own may be one that never passed preflight."""
        spec = encryption.spec if encryption else EncryptionSpec()
        if not (writer := self.key(self.writer)):
            return spec
        provider = KeyProvider.parse(writer.remote.provider if writer.remote else {"local": {}})
        return replace(spec, provider=provider, resources=list(writer.resources))

    def hash_of(self, provider: Mapping[str, Any], credentials: Mapping[str, bytes]) -> str:
        """Salted, as it is shown, and a PIN is short."""
        given = msgspec.json.encode([provider, credentials], order="sorted")
        return base64.urlsafe_b64encode(hmac.digest(self.salt, given, "sha256")[:6]).decode()

    def towards_new_key(self, resources: Collection[str], remote: Remote | None) -> Self:
        number = self.last_number + 1
        key = Key(
            number,
            f"k{number}-{os.urandom(6).hex()}",
            clock.timestamp(clock.now()),
            tuple(sorted(resources)),
            b"" if remote else os.urandom(32),
            remote,
        )
        cleared = self.towards_plain()
        return replace(cleared, keys=(*cleared.keys, key), target=number, last_number=number)

    def towards_plain(self) -> Self:
        # A target that has not been promoted has never written.
        used = tuple(k for k in self.keys if k.number != self.target or k.number == self.writer)
        return replace(self, keys=used, target=PLAIN, phase="Distributing")

    def once_served(self) -> Self:
        """When every replica runs with this stamp."""
        match self.phase:
            case "Distributing":
                return replace(self, writer=self.target).towards_promotion()
            case "Promoting":
                return replace(self, phase="Rewriting")
            case "Retiring":
                return replace(self, phase="Complete")
        return self

    def towards_promotion(self) -> Self:
        """Every replica is to write with the writer, in the newest KMS key version that we saw."""
        remote = (writer := self.key(self.writer)) and writer.remote
        return replace(self, phase="Promoting", remote_id=remote.sample.key_id if remote else "")

    def once_proven(self) -> Self:
        """When the datastore has nothing under another key."""
        assert self.phase == "Rewriting"
        others = [key for key in self.keys if key.number != self.writer]
        return replace(
            self,
            keys=tuple(key for key in self.keys if key not in others),
            retired=(*self.retired, *others)[-KEPT_RETIRED:],
            phase="Retiring",
        )

    def reopened(self, found: Collection[str]) -> Self:
        """Values that were not there before, as after restoring a datastore, need rewriting."""
        back = [key for key in self.retired if key.name in found]
        return replace(
            self,
            keys=(*back, *self.keys),
            retired=tuple(key for key in self.retired if key not in back),
            phase="Promoting" if self.writer == self.target else "Distributing",
        )

    def with_remote(self, numbers: Collection[int], remote: Remote) -> Self:
        """Another way to the same remote key."""

        def updated(keys: tuple[Key, ...]) -> tuple[Key, ...]:
            return tuple(replace(k, remote=remote) if k.number in numbers else k for k in keys)

        return replace(self, keys=updated(self.keys), retired=updated(self.retired))
