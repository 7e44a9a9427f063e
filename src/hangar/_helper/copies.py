"""Copies of a cluster's disks, for checkpoints, and of its volumes, for archives."""

import asyncio
import json
import re
import shutil
import subprocess
import uuid
from collections.abc import AsyncGenerator, AsyncIterator, Collection, Iterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

from hangar._helper import rootfs
from hangar._helper.node import NodeRunner
from hangar._local_cluster import VOLUMES
from hangar._support.errors import HangarError
from hangar._support.tasks import together

_KEPT = ("etc", "opt/cni", "var/log")
"""Credentials, and what belongs to this boot, are never rewound."""
_KUBELET = "var/lib/kubelet"
_BLOBS = "var/lib/containerd/io.containerd.content.v1.content/blobs"
"""They never change, so a hard link is a copy."""
_CHUNK = 2**20


def _parts(root: Path, inside: str = "") -> Iterator[str]:
    """The paths that a checkpoint holds. A pod can leave links here, and none is followed."""
    for entry in (root / inside).iterdir() if root.exists() else ():
        path = str(entry.relative_to(root))
        is_above = any(f"{one}/".startswith(f"{path}/") for one in (*_KEPT, _KUBELET, _BLOBS))
        if path in _KEPT or (inside == _KUBELET and entry.name != "pods"):
            continue
        if is_above and path != _BLOBS and entry.is_dir() and not entry.is_symlink():
            yield from _parts(root, path)
        else:
            yield path


async def _run(*command: str | Path, cwd: Path) -> None:
    process = await asyncio.create_subprocess_exec(
        *command, cwd=cwd, stdin=subprocess.DEVNULL, stderr=subprocess.PIPE
    )
    try:
        complaint = (await process.communicate())[1]
    finally:
        if process.returncode is None:  # Before its target is removed.
            process.kill()
            await process.wait()
    if complaint and process.returncode:
        raise HangarError(complaint.decode(errors="replace").splitlines()[0][-300:])
    if process.returncode:
        raise HangarError(f"{command[0]} was killed")


async def _copy(root: Path, parts: Collection[str], target: Path) -> None:
    target.mkdir(parents=True)
    for how, paths in (("--link", {*parts} & {_BLOBS}), ("--reflink=auto", {*parts} - {_BLOBS})):
        if paths:
            await _run("cp", "--archive", "--parents", how, "--", *paths, target, cwd=root)


@asynccontextmanager
async def _frozen(nodes: Collection[NodeRunner]) -> AsyncIterator[None]:
    async with AsyncExitStack() as stack:
        for node in nodes:
            await stack.enter_async_context(node.machine.frozen())
        yield


async def _switch_off(nodes: Collection[NodeRunner]) -> None:
    """At once, as their pods have nothing left to save."""
    for node in nodes:
        node.kill()
    await together(node.stop() for node in nodes)


class Copies:
    """The caller keeps the nodes from being started or stopped meanwhile."""

    def __init__(self, directory: Path, nodes: Mapping[str, NodeRunner]) -> None:
        self._saved, self._scratch = directory / "checkpoints", directory / "scratch"
        self._staged = self._scratch / "volumes.tar"
        self._nodes = nodes
        self._sweeps: set[asyncio.Future[None]] = set()
        shutil.rmtree(self._scratch, ignore_errors=True)

    @property
    def saved(self) -> tuple[str, ...]:
        return tuple(sorted(path.name for path in self._saved.glob("*")))

    async def save(self, uid: str) -> None:
        await self.erase(uid)
        async with self._draft() as draft:
            async with _frozen(self._nodes.values()):
                for name, node in self._nodes.items():
                    await _copy(node.root, list(_parts(node.root)), draft / name / "root")
                    (draft / name / "images.json").write_text(json.dumps(node.images))
            await _run("sync", "--file-system", ".", cwd=draft)
            self._saved.mkdir(exist_ok=True)
            draft.rename(self._place_of(uid))

    async def switch_off(self, uid: str) -> None:
        await _switch_off(self._nodes_in(uid))

    async def restore(self, uid: str) -> None:
        """It leaves the nodes stopped."""
        saved, nodes = self._place_of(uid), self._nodes_in(uid)
        async with self._draft() as draft:
            for node in nodes:
                source = saved / node.name / "root"
                await _copy(source, list(_parts(source)), draft / node.name)
            await _switch_off(nodes)
            for node in nodes:
                for part in list(_parts(node.root)):
                    (node.root / part).rename(draft / uuid.uuid4().hex)
                for part in list(_parts(draft / node.name)):
                    (target := node.root / part).parent.mkdir(parents=True, exist_ok=True)
                    (draft / node.name / part).rename(target)
                node.images = json.loads((saved / node.name / "images.json").read_text())

    async def erase(self, uid: str) -> None:
        if self._place_of(uid).exists():
            async with self._draft() as draft:
                self._place_of(uid).rename(draft / "erased")

    async def copy_volumes(self) -> Path:
        """For `pack`, with a directory for each node."""
        async with self._draft() as draft, _frozen(self._nodes.values()):
            for name, node in self._nodes.items():
                if (volumes := rootfs.within(node.root, VOLUMES)).is_dir():
                    await _run("cp", "--archive", "--reflink=auto", "--", volumes, name, cwd=draft)
                else:
                    (draft / name).mkdir()
            return draft.rename(self._scratch / uuid.uuid4().hex)

    async def pack(self, copy: Path) -> AsyncGenerator[bytes, None]:
        command = "tar", "--create", "--sparse", "--numeric-owner", "--warning=none", "."
        process = await asyncio.create_subprocess_exec(*command, cwd=copy, stdout=subprocess.PIPE)
        try:
            while process.stdout and (chunk := await process.stdout.read(_CHUNK)):
                yield chunk
            if await process.wait():
                raise HangarError("tar cannot read the volumes")
        finally:
            if process.returncode is None:
                process.kill()
            self._sweep(copy)

    def stage(self, offset: int, content: bytes) -> None:
        self._scratch.mkdir(exist_ok=True)
        with self._staged.open("r+b" if offset else "wb") as file:
            file.seek(offset)
            file.write(content)

    async def restore_volumes(self) -> None:
        """From what was staged, which anybody may have made. It leaves the nodes stopped."""
        async with self._draft() as draft, self._draft() as former:
            try:
                await _run(
                    "tar", "--extract", "--numeric-owner", "--file", self._staged, cwd=draft
                )
            finally:
                self._staged.unlink(missing_ok=True)
            names = [
                path.name for path in draft.iterdir() if path.is_dir() and not path.is_symlink()
            ]
            await _switch_off(
                nodes := [self._nodes[name] for name in names if name in self._nodes]
            )
            for node in nodes:
                (volumes := rootfs.within(node.root, VOLUMES)).parent.mkdir(
                    parents=True, exist_ok=True
                )
                if volumes.exists() or volumes.is_symlink():
                    volumes.rename(former / node.name)
                (draft / node.name).rename(volumes)

    async def close(self) -> None:
        await asyncio.gather(*self._sweeps)

    def _nodes_in(self, uid: str) -> list[NodeRunner]:
        names = [path.name for path in self._place_of(uid).iterdir()]
        return [self._nodes[name] for name in names if name in self._nodes]

    def _place_of(self, uid: str) -> Path:
        if not re.fullmatch("[-0-9a-f]{36}", uid):
            raise HangarError(f"{uid!r} cannot identify a checkpoint")
        return self._saved / uid

    @asynccontextmanager
    async def _draft(self) -> AsyncIterator[Path]:
        (draft := self._scratch / uuid.uuid4().hex).mkdir(parents=True)
        try:
            yield draft
        finally:
            self._sweep(draft)

    def _sweep(self, directory: Path) -> None:
        sweep = asyncio.ensure_future(asyncio.to_thread(shutil.rmtree, directory, True))
        self._sweeps.add(sweep)
        sweep.add_done_callback(self._sweeps.discard)
