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
from hangar._api.tenant import Tenant
from hangar._client import archives, waiting
from hangar._client.session import Session
from hangar._features.nodes.resource import FailedImage, Image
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


Edit = Callable[[list[Image]], list[Image]]


def _edit_images(session: Session, key: str, edit: Edit) -> list[Image]:
    """Returns the entries that are gone. Other commands may be loading too."""
    while node_set := session.node_set(key):
        after = edit(before := node_set.spec.images)
        unchanged = {"resourceVersion": node_set.metadata.resource_version}
        spec = {"images": [image.to_dict() for image in after]}
        try:
            session.hub.change(node_set, {"metadata": unchanged, "spec": spec})
            return [entry for entry in before if entry not in after]
        except ApiError as error:
            if error.code != 409:
                raise
    raise HangarError(f"The nodes of {names.short(key)} were deleted meanwhile.")


def _without_replaced(entries: list[Image]) -> list[Image]:
    """An archive is of no use once later ones have taken all its names."""
    kept: list[Image] = []
    for entry in reversed(entries):
        taken = {name for later in kept for name in later.names}
        if not (entry.names and taken.issuperset(entry.names)):
            kept.insert(0, entry)
    return kept


def _without(unwanted: list[str], entries: list[Image]) -> list[Image]:
    return [entry for entry in entries if entry.path not in unwanted]


def _refusal(session: Session, key: str) -> FailedImage | None:
    """Waits for the nodes, and returns an archive that they cannot import."""
    try:
        waiting.until_settled(session, Tenant, key)
    except HangarError:
        node_set = session.node_set(key)
        failed = node_set and node_set.status.failed_image
        if not (node_set and failed and failed.path in [one.path for one in node_set.spec.images]):
            raise
        return failed
    return None


def _store(directory: Path, sources: tuple[str, ...], name: str | None) -> list[Image]:

    chosen = name and archives.full_name(name)
    if name is not None and (not chosen or len(sources) > 1):
        raise BadInput(
            "--name takes one image name, such as app:dev, for one archive. Correct it."
        )
    paths = [make_private_directory(directory) / f"{uuid.uuid4().hex}.tar" for _ in sources]
    entries = []
    try:
        for source, path in zip(sources, paths, strict=True):
            with _opened(source) as stream:
                label = "Standard input" if source == "-" else source
                entries.append(Image(str(path), archives.copy(stream, label, path, chosen)))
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
    if not tenant.is_stopped:
        session.prepare_nodes(tenant.version)
    directory = session.home.images / tenant.workload_name
    entries = _store(directory, sources, name)
    origins = {entry.path: source for entry, source in zip(entries, sources, strict=True)}
    session.deadline += time.monotonic() - began

    def prune(edit: Edit) -> None:
        for entry in _edit_images(session, key, edit):
            if Path(entry.path).parent == directory:
                Path(entry.path).unlink(missing_ok=True)

    prune(lambda present: present + entries)
    while refused := _refusal(session, key):
        cause = refused.message.removeprefix(f"cannot import {refused.path}: ")
        if source := origins.get(refused.path):
            prune(partial(_without, list(origins)))
            raise BadInput(f"containerd refuses {source}: {cause}. Save the image again.")
        prune(partial(_without, [refused.path]))
        session.say(f"Warning: dropped the earlier archive {refused.path}: {cause}.")
    if not tenant.is_stopped:  # Or else the new ones are yet to be tried.
        prune(_without_replaced)
    return [image for entry in entries for image in entry.names]
