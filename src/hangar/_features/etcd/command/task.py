"""The steps of the etcd operator's tasks, as subcommands of the hidden `hangar task`."""

import asyncio
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from hangar._command.options import Command
from hangar._storage.etcd import snapshots
from hangar._storage.etcd.connection import Connection, Login, explained
from hangar._storage.stores import Bucket, Directory, Store
from hangar._support.errors import HangarError

_PLACE = click.Path(path_type=Path)


def _with_store(command: Command) -> Command:
    options: list[Callable[[Command], Command]] = [
        *(click.option(f"--{name}") for name in ("path", "endpoint", "bucket", "region")),
        *(click.option(f"--{name}", type=_PLACE) for name in ("directory", "keys")),
        click.option("--path-style", type=bool),
    ]
    for option in options:
        command = option(command)
    return command


def _store(directory: Path | None, keys: Path, bucket: str, **s3: Any) -> Store:

    if directory:
        return Directory(directory)
    held = {file.name: file.read_bytes() for file in keys.glob("AWS_*")}
    return Bucket(name=bucket, keys=held, **s3)


@click.command()
@_with_store
@click.option("--uid")
@click.option("--etcd")
@click.option("--tls", type=_PLACE)
@click.option("--root", type=_PLACE)
@click.option("--result", type=_PLACE)
def save(
    path: str, uid: str, etcd: str, tls: Path | None, root: Path | None, result: Path, **where: Any
) -> None:

    held = (
        {file.name: file.read_bytes() for file in tls.glob("*.???") if file.is_file()}
        if tls
        else {}
    )
    login = Login.of(held, (root / "password").read_bytes() if root else None)

    async def work() -> None:
        async with Connection(etcd, login) as connection:
            with explained("etcd"):
                revision = await connection.revision()
                saved = await snapshots.save(connection, _store(**where), path, uid)
        artifact = {"sizeBytes": saved.size, "checksum": saved.checksum, "revision": revision}
        result.write_text(json.dumps(artifact))

    asyncio.run(work())


@click.command()
@_with_store
@click.option("--uid")
def erase(path: str, uid: str, **where: Any) -> None:

    asyncio.run(snapshots.erase(_store(**where), path, uid))


@click.command()
@_with_store
@click.option("--checksum")
@click.option("--volume", type=_PLACE)
@click.option("--survivor", type=_PLACE)
def fetch(
    path: str | None, checksum: str | None, volume: Path, survivor: Path | None, **where: Any
) -> None:

    if survivor and not snapshots.has_data(survivor):
        raise HangarError("That member has lost its data. Choose another.")
    snapshots.clear(volume)
    if path:
        asyncio.run(snapshots.fetch(_store(**where), path, checksum, volume))


@click.command()
@click.option("--volume", type=_PLACE)
def install(volume: Path) -> None:

    snapshots.install(volume)


@click.command()
@click.option("--volume", type=_PLACE)
@click.option("--result", type=_PLACE)
def inspect(volume: Path, result: Path) -> None:

    result.write_text("intact" if snapshots.has_data(volume) else "empty")
