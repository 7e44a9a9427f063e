"""hangar task: the steps that the manager has run for it. Not for users."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from hangar._cli.options import Command

if TYPE_CHECKING:
    from hangar._data.stores import Store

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


def _store(directory: Path | None, keys: Path, bucket: str, **s3: Any) -> "Store":
    from hangar._data.stores import Bucket, Directory

    if directory:
        return Directory(directory)
    key_id, secret = (
        (keys / f"AWS_{name}").read_text().strip()
        for name in ("ACCESS_KEY_ID", "SECRET_ACCESS_KEY")
    )
    return Bucket(name=bucket, keys=(key_id, secret), **s3)


@click.group(hidden=True)
def task() -> None:
    """Steps of the manager's tasks."""


@task.command()
@_with_store
@click.option("--uid")
@click.option("--etcd")
@click.option("--tls", type=_PLACE)
@click.option("--root", type=_PLACE)
@click.option("--result", type=_PLACE)
def save(
    path: str, uid: str, etcd: str, tls: Path | None, root: Path | None, result: Path, **where: Any
) -> None:
    import asyncio

    from hangar._data import snapshots
    from hangar._datastores.etcd.connection import Connection, Login, explained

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


@task.command()
@_with_store
@click.option("--uid")
def erase(path: str, uid: str, **where: Any) -> None:
    import asyncio

    from hangar._data import snapshots

    asyncio.run(snapshots.erase(_store(**where), path, uid))


@task.command()
@_with_store
@click.option("--checksum")
@click.option("--volume", type=_PLACE)
def fetch(path: str | None, checksum: str | None, volume: Path, **where: Any) -> None:
    import asyncio

    from hangar._data import snapshots

    snapshots.clear(volume)
    if path:
        asyncio.run(snapshots.fetch(_store(**where), path, checksum, volume))


@task.command()
@click.option("--volume", type=_PLACE)
def install(volume: Path) -> None:
    from hangar._data import snapshots

    snapshots.install(volume)


COMMANDS = [task]
