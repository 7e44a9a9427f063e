"""Container images made of binaries that are here already, as archives that containerd imports."""

import hashlib
import io
import json
import os
import re
import subprocess
import tarfile
import tempfile
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import IO, NamedTuple

from hangar._binaries.cache import Cache
from hangar._binaries.releases import architecture
from hangar._support.files import locked

_BIN = "/usr/local/bin"


class Recipe(NamedTuple):
    name: str
    programs: Mapping[str, Path]
    """By their names on the image's PATH. Their libraries come along."""
    entrypoint: tuple[str, ...] = ()
    files: tuple[Path, ...] = ()
    """Plugins and data that a program opens by their paths."""
    user: str = ""


def _listed_by_ldd(binaries: Iterable[Path]) -> set[Path]:
    # It fails for static programs, and then has nothing to list.
    listing = subprocess.run(
        ["ldd", *set(binaries)], capture_output=True, text=True, env={"PATH": os.defpath}
    ).stdout
    return set(map(Path, re.findall(r"(/\S+) \(0x", listing)))


def libraries_of(binaries: Iterable[Path]) -> set[Path]:
    """Always with the loader, which ldd leaves out for a program that needs nothing else."""
    loader = {path for path in _listed_by_ldd([Path("/bin/sh")]) if path.name.startswith("ld-")}
    return loader | _listed_by_ldd(binaries)


def write_layer(recipe: Recipe, file: IO[bytes]) -> None:
    libraries = libraries_of([*recipe.programs.values(), *recipe.files])
    sources = {f"{_BIN}/{name}": path for name, path in recipe.programs.items()}
    sources |= {os.path.normpath(path): path for path in sorted({*libraries, *recipe.files})}
    first_names: dict[Path, str] = {}
    with tarfile.open(fileobj=file, mode="w", copybufsize=2**20) as layer:  # type: ignore[call-overload]
        for name, source in sources.items():
            entry = tarfile.TarInfo(name.lstrip("/"))
            entry.mode = 0o755
            if (first := first_names.setdefault(source.resolve(), name)) != name:
                entry.type, entry.linkname = tarfile.SYMTYPE, first
                layer.addfile(entry)
            else:
                entry.size = source.stat().st_size
                with source.open("rb") as content:
                    layer.addfile(entry, content)


def write_archive(
    recipe: Recipe, target: Path, fill: Callable[[Recipe, IO[bytes]], None] = write_layer
) -> None:
    with tempfile.TemporaryFile(dir=target.parent) as layer, tarfile.open(target, "w") as archive:
        fill(recipe, layer)
        layer.seek(0)
        digest = hashlib.file_digest(layer, "sha256").hexdigest()
        settings = {"Env": [f"PATH={_BIN}"], "Entrypoint": recipe.entrypoint, "User": recipe.user}
        config = {
            "architecture": architecture(),
            "os": "linux",
            "config": settings,
            "history": [{"created_by": "hangar"}],
            "rootfs": {"type": "layers", "diff_ids": [f"sha256:{digest}"]},
        }
        manifest = [{"Config": "config.json", "RepoTags": [recipe.name], "Layers": ["layer.tar"]}]
        members: dict[str, IO[bytes]] = {
            "manifest.json": io.BytesIO(json.dumps(manifest).encode()),
            "config.json": io.BytesIO(json.dumps(config).encode()),
            "layer.tar": layer,
        }
        for name, content in members.items():
            entry = tarfile.TarInfo(name)
            entry.size = content.seek(0, os.SEEK_END)
            content.seek(0)
            archive.addfile(entry, content)


def build(cache: Cache, recipe: Recipe) -> Path:
    """The archive, which is made again only when one of the programs has changed."""
    states = [path.stat() for path in recipe.programs.values()]
    inputs = repr([recipe, [(state.st_size, state.st_mtime_ns) for state in states]])
    stem = re.sub(r"[^\w.]+", "-", recipe.name.rpartition("/")[2])
    path = (
        cache.directory
        / "images"
        / f"{stem}-{hashlib.sha256(inputs.encode()).hexdigest()[:12]}.tar"
    )
    with locked(path.with_name(f".{stem}.lock")):
        if not path.exists():
            write_archive(recipe, draft := path.with_name(f".{stem}.draft"))
            with draft.open("rb") as file:
                os.fsync(file.fileno())
            draft.replace(path)
    return path
