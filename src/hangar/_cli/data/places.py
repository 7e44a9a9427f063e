"""Where an archive is, as the user names it, and what the manager needs to get there."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import click

from hangar._cli.options import Command
from hangar._client.session import Session
from hangar._kube.objects import SECRET, Kind, Object, encode_data, key_of, owner_reference, pruned
from hangar._kube.verbs import ApiError
from hangar._support.errors import BadInput

if TYPE_CHECKING:
    from hangar._data.stores import Store

_S3_KEYS = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")
_MAX_PASSPHRASE = 4096


def place_options(command: Command) -> Command:
    options: list[Callable[[Command], Command]] = [
        click.option(
            "--passphrase-file",
            type=click.Path(dir_okay=False, path_type=Path),
            help="Or set HANGAR_PASSPHRASE.",
        ),
        click.option(
            "--s3-endpoint",
            metavar="URL",
            envvar="AWS_ENDPOINT_URL",
            help="Also AWS_ENDPOINT_URL. Amazon's by default.",
        ),
    ]
    for option in options:
        command = option(command)
    return command


def _passphrase(file: Path | None) -> bytes | None:
    if not file:
        return os.fsencode(os.environ.get("HANGAR_PASSPHRASE", "").rstrip("\r\n")) or None
    with file.open("rb") as source:
        text = (
            source.read(_MAX_PASSPHRASE + 1).decode("utf-8-sig", "surrogateescape").rstrip("\r\n")
        )
    if not 0 < len(text) <= _MAX_PASSPHRASE:
        raise BadInput(
            f"{file} is empty, or has over {_MAX_PASSPHRASE} bytes. Put a passphrase there."
        )
    return os.fsencode(text)


@dataclass(frozen=True, repr=False)
class Place:
    text: str
    passphrase: bytes | None
    s3: Object

    @classmethod
    def of(cls, text: str, passphrase_file: Path | None, s3_endpoint: str | None) -> "Place":
        s3: Object = {}
        if "://" in text:
            if not (url := re.fullmatch("s3://([^/]+)/(.*[^/])", text)):
                raise BadInput(f"{text[:100]!r} is neither a file nor like s3://BUCKET/KEY.")
            if not all(map(os.environ.get, _S3_KEYS)):
                raise BadInput(f"S3 needs credentials. Set {' and '.join(_S3_KEYS)}.")
            region = os.environ.get("AWS_REGION") or "us-east-1"
            s3 = {"bucket": url[1], "key": url[2], "region": region, "forcePathStyle": True}
            s3["endpoint"] = s3_endpoint or f"https://s3.{region}.amazonaws.com"
        elif text == "-" or Path(text).is_dir():
            raise BadInput(f"{text!r} is not a file. Name one, such as demo.hangar.")
        return cls(text, _passphrase(passphrase_file), s3)

    @property
    def file(self) -> Path:
        return Path(self.text).absolute()

    def store(self) -> "tuple[Store, str]":
        """For this command's own use."""
        from hangar._data.stores import Bucket, Directory

        if not (s3 := self.s3):
            return Directory(self.file.parent), self.file.name
        key_id, secret = (os.environ[name] for name in _S3_KEYS)
        return Bucket(s3["endpoint"], s3["bucket"], s3["region"], True, (key_id, secret)), s3[
            "key"
        ]

    def is_relayed(self, session: Session) -> bool:
        return bool(session.external_hub and not self.s3)

    def submit(self, session: Session, kind: Kind, key: str, field: str, spec: Object) -> Object:
        """Creates a Backup or Restore, and a Secret that goes with it."""
        secret = {"name": key.partition("/")[2]}
        place: Object = (
            {"transfer": {}} if self.is_relayed(session) else {"file": {"path": str(self.file)}}
        )
        data = pruned({"passphrase": self.passphrase})
        if self.s3:
            place = {"s3": self.s3 | {"credentialsSecretRef": secret}}
            data |= {name: os.fsencode(os.environ[name]) for name in _S3_KEYS}
        spec = spec | {field: place} | ({"passphraseSecretRef": secret} if self.passphrase else {})
        made = create(session, kind, key, spec)
        if data:
            owned = {"ownerReferences": [owner_reference(made)]}
            session.hub.create(SECRET, SECRET.new(key_of(made), owned, data=encode_data(data)))
        return made


def create(session: Session, kind: Kind, key: str, spec: Object) -> Object:
    try:
        # Not a POST, which the API server delays by two seconds while a CRD is new.
        return session.hub.apply(kind, kind.new(key, spec=spec))
    except ApiError as error:
        if not error.is_refusal:
            raise
        raise BadInput(f"The {kind.name} is refused: {error.causes}. Correct that.") from error
