"""What users do, through the real command. Each can be done again after it has failed."""

import time
from contextlib import suppress

from hangar._kube.objects import dig
from hangar._support.errors import HangarError

from harness import names
from harness.campaign import checks
from harness.campaign.load import Load
from harness.campaign.world import DATASTORES
from harness.sandbox import VERSIONS


class Failed(Exception):
    pass


class Operation:
    def __init__(self, world, random, kind, name, new_name):
        self.kind, self.name = kind, new_name if kind == "create" else name
        self._world, self._new_name = world, new_name
        self._datastore = random.choice(DATASTORES)
        self._replicas = random.choice([1, 1, 2])
        self._provider = random.choice([[], world.vault_flags])
        self._rotated = random.choice(["encryption-key", "encryption-key", "certificates", "ca"])
        self._tries = 0

    def __str__(self):
        return f"{self.kind} {self.name}"

    def run(self):
        self._tries += 1
        try:
            getattr(self, f"_{self.kind}")()
        except HangarError as error:  # The campaign's own look at the hub.
            raise Failed(f"{self}: {error}") from error

    def abandon(self):
        """Its tenant has been deleted meanwhile."""
        if self.kind == "clone" and self._new_name not in self._world.loads:
            self._hangar("delete", self._new_name)

    def _hangar(self, *arguments):
        process = self._world.hangar.start(*arguments, "--timeout=150s")
        stderr = process.communicate()[1]
        assert "Traceback" not in stderr, stderr
        if process.returncode:
            raise Failed(f"{' '.join(arguments[:4])}: {stderr.strip()[-400:]}")

    def _source(self):
        if not (load := self._world.loads.get(self.name)):
            raise Failed(f"{self}: it is being deleted")
        return load

    def _create(self):
        place = f"--datastore={self._datastore}", f"--kubernetes-version={VERSIONS[0]}"
        self._hangar("create", self.name, "--no-merge", *place)
        if self.name not in self._world.loads:
            self._world.loads[self.name] = Load(self._world.hangar, self.name)
        self._hangar("encrypt", self.name, *self._provider)

    def _scale(self):
        self._hangar("scale", self.name, f"--replicas={self._replicas}")

    def _upgrade(self):
        self._hangar("upgrade", self.name, f"--kubernetes-version={VERSIONS[1]}")

    def _migrate(self):
        if self._tries == 1 and self._datastore == dig(
            self._world.hangar.tenant(self.name), "status.storage.dataStoreName"
        ):
            self._datastore = DATASTORES[DATASTORES.index(self._datastore) - 1]
        self._hangar("migrate", self.name, f"--to={self._datastore}")

    def _rotate(self):
        self._hangar("rotate", self.name, self._rotated)
        if self._rotated == "ca":
            self._hangar("rotate", self.name, "ca", "--finish")

    def _sleep(self):
        """Its user stays away until it sleeps, and then wakes it."""
        with (load := self._source()).turn:
            load.hang_up()
            self._hangar("scale", self.name, "--sleep-after=5s")
            deadline = time.monotonic() + 60
            while time.monotonic() < deadline and self.name in self._world.loads:
                with suppress(HangarError):
                    if names.is_asleep(self._world.hangar.tenant(self.name)):
                        return
                time.sleep(0.2)
        raise Failed(f"{self}: it stays awake")

    def _backup(self):
        allowed = self._source().copy_begins()
        path = self._world.disk / "backups" / f"{self._new_name}-{self._tries}"
        self._hangar("backup", self.name, f"--to={path}")
        checks.archive_has(path, allowed())

    def _clone(self):
        hangar, name = self._world.hangar, self._new_name
        if self._tries > 1:
            self._hangar("delete", name)
        allowed = self._source().copy_begins()
        self._hangar("clone", self.name, name, f"--datastore={self._datastore}")
        self._world.loads[name] = Load(hangar, name, allowed())

    def _delete(self):
        self._world.forget(self.name)
        self._hangar("delete", self.name)
