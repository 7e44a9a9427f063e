"""A private directory with a process's temporary hub, its kubeconfigs, and what it must undo.

A keeper process waits beside it, and does the undoing if the owner dies first.
"""

import fcntl
import json
import os
import secrets
import subprocess
import sys
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import IO, NamedTuple

import psutil

from hangar._api.tenant import Tenant
from hangar._client.session import Session
from hangar._client.temporary.layout import KEEPER_LOCK, OPEN_MARK, PREFIX
from hangar._features.pool.resource import EXPIRES_AFTER_LABEL, TEMPORARY_LABEL, Pool
from hangar._kube.objects import Kind
from hangar._supervisor import marker
from hangar._supervisor.launch import PYTHON_MODULE
from hangar._support import yamltext
from hangar._support.digest import digest
from hangar._support.errors import HangarError
from hangar._support.files import locked, make_private_directory
from hangar._support.home import Home

EXPIRY_SECONDS = 600


class Duty(NamedTuple):
    hub: str | None
    home: str
    kind: Kind
    namespace: str
    """Where to delete the objects that have the workspace's label."""
    to_stop: str = ""
    """Or else the name of a tenant there."""

    def session(self, seconds: float) -> Session:
        hub = Path(self.hub) if self.hub else None
        return Session(hub, seconds, quiet=True, home=Home(Path(self.home)))


class Workspace:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.token = directory.name.removeprefix(PREFIX)
        self.home = Home(directory / "home")
        self.keeper_lock = directory / KEEPER_LOCK
        self.open_mark = directory / OPEN_MARK
        self.kept = directory / "kept"
        self.helpers = directory / "helpers"
        self.lock: IO[bytes] | None = None
        self.keeper: subprocess.Popen[bytes] | None = None

    def open(self, owner: int) -> "Workspace":
        """Several processes may, for one owner."""
        make_private_directory(self.directory)
        if self.directory.lstat().st_uid != os.geteuid():
            raise HangarError(f"{self.directory} is somebody else's. Run this again.")
        # Held by all who use it. Once nobody does, another run's keeper clears it away.
        self.lock = self.keeper_lock.open("ab")
        fcntl.flock(self.lock, fcntl.LOCK_SH)
        self.open_mark.touch()
        if self.is_first("keeper"):
            with os.fdopen(os.pidfd_open(owner)) as handle:
                self._start_keeper(handle.fileno(), self.lock.fileno())
        if owner != os.getpid():
            started = psutil.Process().create_time()
            (make_private_directory(self.helpers) / str(os.getpid())).write_text(str(started))
        return self

    def _start_keeper(self, owner: int, lock: int) -> None:
        module = f"{__package__}.keeper"
        self.keeper = subprocess.Popen(
            [sys.executable, *PYTHON_MODULE, module, self.directory, str(owner)],
            env=marker.unmarked_environment(),
            cwd="/",
            pass_fds=(owner, lock),
            start_new_session=True,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )

    def check_open(self) -> None:
        if not self.open_mark.exists():
            raise HangarError("This Hub has been closed. Make another.")

    def exclusively(self, name: str) -> AbstractContextManager[None]:
        return locked(self.directory / f"{name}.lock")

    def is_first(self, name: str) -> bool:
        """For the one process that asks first."""
        with suppress(FileExistsError):
            (self.directory / f"{name}.done").touch(exist_ok=False)
            return True
        return False

    def _write(self, path: Path, text: str) -> Path:
        """Whole, but not durable: nothing here outlives the machine's running."""
        self.check_open()
        draft = make_private_directory(path.parent) / f".{secrets.token_hex(4)}"
        draft.touch(0o600)
        draft.write_text(text)
        return draft.replace(path)

    def new_directory(self) -> Path:
        self.check_open()
        return make_private_directory(self.directory / secrets.token_hex(4))

    def kubeconfig(self, name: str, config: object) -> Path:
        return self._write(self.directory / "kubeconfigs" / name, yamltext.dump(config))

    def kubeconfig_once(self, name: str, config: object) -> Path:
        """As the first of the processes that share the workspace gave it."""
        self.check_open()
        with self.exclusively("kubeconfigs"):
            path = self.directory / "kubeconfigs" / name
            return path if path.exists() else self.kubeconfig(name, config)

    def hub_kubeconfig(self, session: Session) -> Path:
        """A file that leads to this hub, whatever becomes of the user's own."""
        if not session.external_hub or session.external_hub.is_relative_to(self.directory):
            return session.hub_kubeconfig
        name = f"hub-{digest([str(session.external_hub), session.hub_context])}"
        return self.kubeconfig_once(name, session.hub_config)

    def owe(self, session: Session, kind: Kind, namespace: str, to_stop: str = "") -> None:
        hub = str(self.hub_kubeconfig(session)) if session.external_hub else None
        duty = Duty(hub, str(session.home.root), kind, namespace, to_stop)
        if not (path := self.directory / "duties" / digest(duty)).exists():
            self._write(path, json.dumps(duty))

    def labels_for(self, session: Session, kind: Kind, namespace: str) -> dict[str, str]:
        """An object that has them is deleted when the workspace closes."""
        self.owe(session, kind, namespace)
        labels = {TEMPORARY_LABEL: self.token}
        if kind in (Tenant.KIND, Pool.KIND) and session.home != self.home:
            labels[EXPIRES_AFTER_LABEL] = str(EXPIRY_SECONDS)
        return labels

    def duties(self) -> list[Duty]:
        # After a power cut, one may be empty.
        texts = [path.read_bytes() for path in self.directory.glob("duties/[!.]*")]
        stored = [json.loads(text) for text in texts if text.endswith(b"]")]
        return [Duty(hub, home, Kind(*kind), *rest) for hub, home, kind, *rest in stored]

    def note_kept(self, note: str) -> None:
        """From now on, the kubeconfigs and the hub outlive the workspace."""
        with self.kept.open("a") as notes:
            print(note, file=notes)
