"""Where an archive is, as the user names it, and what the manager needs to get there."""

import asyncio
import os
import re
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

import click
from msgspec import structs

from hangar._api.common import S3, Reference
from hangar._client.session import Session, refusals
from hangar._command.options import Command
from hangar._features.backup.resource import Backup, LocalFile, Restore, Transfer
from hangar._features.backup.series import Series, path_of
from hangar._kube.model import ObjectMeta
from hangar._kube.models import Secret
from hangar._kube.objects import pruned
from hangar._storage.stores import Bucket, Directory, Store
from hangar._support.errors import BadInput, HangarError

J = TypeVar("J", Backup, Restore)

_S3_KEYS = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")
_MAX_PASSPHRASE = 4096


def place_options(command: Command) -> Command:
    options: list[Callable[[Command], Command]] = [
        click.option(
            "--passphrase-file",
            type=click.Path(dir_okay=False, path_type=Path),
            help="A file with the archive's passphrase. HANGAR_PASSPHRASE can hold it instead.",
        ),
        click.option(
            "--s3-endpoint",
            metavar="URL",
            envvar="AWS_ENDPOINT_URL",
            help="The S3 endpoint. The default is AWS_ENDPOINT_URL, or else Amazon's.",
        ),
    ]
    for option in options:
        command = option(command)
    return command


def _keys() -> dict[str, bytes] | None:
    """The AWS credentials in the environment, which can be handed to the manager."""
    names = [*_S3_KEYS, "AWS_SESSION_TOKEN"]
    held = pruned({name: os.environ.get(name) for name in names})
    return {n: os.fsencode(v) for n, v in held.items()} if held.keys() >= {*_S3_KEYS} else None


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
    s3: S3 | None
    file: Path

    @classmethod
    def of(cls, text: str, passphrase_file: Path | None, s3_endpoint: str | None) -> "Place":
        s3 = None
        if "://" in text:
            if not (url := re.fullmatch("s3://([^/]+)/(.*[^/])", text)):
                raise BadInput(f"{text[:100]!r} is neither a file nor like s3://BUCKET/KEY.")
            region = (
                os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION") or "us-east-1"
            )
            endpoint = s3_endpoint or f"https://s3.{region}.amazonaws.com"
            s3 = S3(
                endpoint=endpoint,
                bucket=url[1],
                key=url[2],
                region=region,
                force_path_style=True,
                credentials_secret_ref=Reference(""),
            )
        elif text == "-" or Path(text).is_dir():
            raise BadInput(f"{text!r} is not a file. Name one, such as demo.hangar.")
        return cls(text, _passphrase(passphrase_file), s3, Path(text).absolute())

    def for_manager(self, session: Session) -> "Place":
        """A role or a web identity cannot be handed over, so then a file stands in for S3."""
        if not self.s3 or _keys():
            return self

        session.waits = True  # The file goes with this command.
        scratch = click.get_current_context().with_resource(tempfile.TemporaryDirectory())
        return replace(self, s3=None, file=Path(scratch, "archive"))

    def copy_to(self, other: "Place", *, with_journal: bool = False) -> None:

        async def copy() -> None:
            (source, path), (target, new_path) = self.store(), other.store()
            if not await source.has(path):
                raise BadInput(f"There is no {self.text}, or you may not read it. Check the name.")
            if await target.has(new_path):
                raise HangarError(f"{other.text} exists. Choose another name, or delete it.")
            await target.write(new_path, source.read(path))
            for number in range(
                1, await Series(source, path, "", None).next_number() if with_journal else 0
            ):
                await target.write(path_of(new_path, number), source.read(path_of(path, number)))

        if other is not self:
            asyncio.run(copy())

    def store(self) -> tuple[Store, str]:
        """For this command's own use."""

        if not (s3 := self.s3):
            return Directory(self.file.parent), self.file.name
        return Bucket(s3.endpoint, s3.bucket, s3.region, True, _keys()), self.text.split("/", 3)[3]

    def is_relayed(self, session: Session) -> bool:
        return bool(session.external_hub and not self.s3)

    def submit(self, session: Session, job: J) -> J:
        """Creates a Backup or Restore for this place, and a Secret that goes with it."""
        place = job.spec.destination if isinstance(job, Backup) else job.spec.source
        data = pruned({"passphrase": self.passphrase})
        if self.s3:
            place.s3 = structs.replace(self.s3, credentials_secret_ref=Reference(job.name))
            data |= _keys() or {}
        elif self.is_relayed(session):
            place.transfer = Transfer()
        else:
            place.file = LocalFile(str(self.file))
        job.spec.passphrase_secret_ref = Reference(job.name) if self.passphrase else None
        with refusals(f"The {job.KIND.name}", "Correct that."):
            made = session.hub.write(job)
        if data:
            session.hub.write(
                Secret(ObjectMeta.of(made.key, owner_references=[made.as_owner()]), data)
            )
        return made
