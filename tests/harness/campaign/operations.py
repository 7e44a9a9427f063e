"""What users do, through the real command. Each can be done again after it has failed."""

import time
from contextlib import suppress

from hangar._kube.objects import dig
from hangar._support import clock
from hangar._support.errors import HangarError

from harness import eventually, names
from harness.campaign import checks
from harness.campaign.load import Load
from harness.campaign.world import DATASTORES
from harness.sandbox import VERSIONS

_DATED_WITHIN_SECONDS = 3.5
_IDLE_SECONDS = 25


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
        self._earlier = self._ended = None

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

    def _idle(self):
        """Its user stays away for as long as faults strike. Not every tenant can be frozen."""
        hangar, frozen = self._world.hangar, False
        asking = {"metadata": {"annotations": {names.FREEZE_ANNOTATION: "1s"}}}
        with (load := self._source()).turn:
            load.hang_up()
            hangar.hub.patch(names.TENANT, f"default/{self.name}", asking)
            deadline = time.monotonic() + _IDLE_SECONDS
            while time.monotonic() < deadline:
                was_frozen, frozen = frozen, len(checks.suspended(self._world, self.name)) == 3
                self._world.counts["times a tenant was frozen"] += frozen and not was_frozen
                time.sleep(0.5)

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

    def _reset(self):
        if not self._earlier:
            allowed, label = self._source().copy_begins(), f"{self._new_name}-{self._tries}"
            self._hangar("checkpoint", self.name, label)
            self._earlier = label, allowed()
        self._go_back("reset", self.name, self._earlier[0])

    def _rewind(self):
        if not self._earlier:
            allowed = self._source().copy_begins()
            time.sleep(_DATED_WITHIN_SECONDS)
            self._earlier = clock.now().isoformat(), allowed()
        self._go_back("restore", self.name, f"--at={self._earlier[0]}", "--accept-data-loss")

    def _go_back(self, *arguments):
        if not self._ended:
            time.sleep(2)  # Its user writes what is to be undone.
            self._ended = self._source().reset_begins(self._earlier[1])
        if self._tries > 1:  # The Reset of the last try may be under way.
            eventually(
                lambda: not any(map(self._is_running, self._world.hangar.hub.items(names.RESET))),
                180,
            )
        try:
            self._hangar(*arguments)
        except Failed as failure:
            if "lies in a gap" not in str(failure):
                raise
            self._world.counts["rewinds refused for a gap"] += 1
            return self._ended(has_happened=False)
        return self._ended(has_happened=True)

    def _is_running(self, reset):
        is_over = dig(reset, "status.phase") in ("Complete", "Failed")
        return dig(reset, "spec.tenant") == self.name and not is_over

    def _delete(self):
        self._world.forget(self.name)
        self._hangar("delete", self.name)
