"""Putting images on a tenant's nodes."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO

from hangar._api import names
from hangar._client import waiting
from hangar._client.session import Session
from hangar._kube.objects import Object, dig
from hangar._kube.verbs import ApiError
from hangar._support.errors import BadInput, HangarError
from hangar._support.files import make_private_directory


@contextmanager
def _saved(image: str) -> Iterator[IO[bytes]]:
    engines = [engine for engine in ("docker", "podman") if shutil.which(engine)]
    causes = [] if engines else ["there is no Docker or Podman to ask for an image"]
    for engine in engines:
        with tempfile.TemporaryFile() as archive:
            command = [engine, "save", "--", image]
            done = subprocess.run(
                command, stdout=archive, stderr=subprocess.PIPE, text=True, errors="replace"
            )
            if not done.returncode:
                archive.seek(0)
                yield archive
                return
        causes.append(f"{engine} says: {' '.join(done.stderr.split())[:300].rstrip('.')}")
    raise BadInput(f"There is no file {image}, and {'; '.join(causes)}. Check the name.")


@contextmanager
def _opened(source: str) -> Iterator[IO[bytes]]:
    if source == "-":
        yield sys.stdin.buffer
    elif Path(source).exists() and not Path(source).is_dir():
        with Path(source).open("rb") as file:
            yield file
    else:
        with _saved(source) as archive:
            yield archive


def _edit_images(
    session: Session, key: str, edit: Callable[[list[Object]], list[Object]]
) -> list[Object]:
    """Returns the entries that are gone. Other commands may be loading too."""
    while True:
        node_set = session.node_set(key)
        before = dig(node_set, "spec.images", [])
        after = edit(before)
        unchanged = {"resourceVersion": dig(node_set, "metadata.resourceVersion")}
        try:
            session.hub.patch(
                names.NODE_SET, key, {"metadata": unchanged, "spec": {"images": after}}
            )
            return [entry for entry in before if entry not in after]
        except ApiError as error:
            if error.code != 409:
                raise


def _without_replaced(entries: list[Object]) -> list[Object]:
    """An archive is of no use once later ones have taken all its names."""
    kept: list[Object] = []
    for entry in reversed(entries):
        taken = {name for later in kept for name in later.get("names", [])}
        if not (entry.get("names") and taken.issuperset(entry["names"])):
            kept.insert(0, entry)
    return kept


def _without(unwanted: list[Object], entries: list[Object]) -> list[Object]:
    return [entry for entry in entries if entry not in unwanted]


def _refusal(session: Session, key: str) -> tuple[Object, str] | None:
    """Waits for the nodes. Returns an entry that they cannot import, with the cause."""
    try:
        waiting.until_settled(session, names.TENANT, key)
    except HangarError as error:
        for entry in dig(session.node_set(key), "spec.images", []):
            if cause := str(error).partition(f"cannot import {entry['path']}: ")[2]:
                return entry, cause.partition(" (`")[0]
        raise
    return None


def _store(directory: Path, sources: tuple[str, ...], name: str | None) -> list[Object]:
    from hangar._client import archives

    chosen = name and archives.full_name(name)
    if name is not None and (not chosen or len(sources) > 1):
        raise BadInput(
            "--name takes one image name, such as app:dev, for one archive. Correct it."
        )
    paths = [make_private_directory(directory) / f"{uuid.uuid4().hex}.tar" for _ in sources]
    entries: list[Object] = []
    try:
        for source, path in zip(sources, paths, strict=True):
            with _opened(source) as stream:
                label = "Standard input" if source == "-" else source
                entries.append(
                    {"path": str(path), "names": archives.copy(stream, label, path, chosen)}
                )
            with path.open("rb") as file:
                os.fsync(file.fileno())
    except BaseException:
        for path in paths:
            path.unlink(missing_ok=True)
        raise
    return entries


def load(session: Session, key: str, sources: tuple[str, ...], name: str | None) -> list[str]:
    """Returns the images' names."""
    began = time.monotonic()
    session.require_embedded("load")
    tenant = session.tenant(key)
    if not session.node_set(key):
        short = names.short(key)
        raise BadInput(f"Tenant {short} has no nodes. Run `hangar scale {short} --nodes 1`.")
    if waiting.wanted_replicas(tenant):
        session.prepare_nodes(tenant)
    directory = session.home.images / names.tenant_workload(key)
    entries = _store(directory, sources, name)
    session.deadline += time.monotonic() - began

    def prune(edit: Callable[[list[Object]], list[Object]]) -> None:
        for entry in _edit_images(session, key, edit):
            if Path(entry["path"]).parent == directory:
                Path(entry["path"]).unlink(missing_ok=True)

    prune(lambda present: present + entries)
    while refusal := _refusal(session, key):
        refused, cause = refusal
        if refused in entries:
            prune(partial(_without, entries))
            source = sources[entries.index(refused)]
            raise BadInput(f"containerd refuses {source}: {cause}. Save the image again.")
        prune(partial(_without, [refused]))
        session.say(f"Warning: dropped the earlier archive {refused['path']}: {cause}.")
    if waiting.wanted_replicas(tenant):  # Or else the new ones are yet to be tried.
        prune(_without_replaced)
    return [image for entry in entries for image in entry["names"]]
