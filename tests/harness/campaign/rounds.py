"""The seed decides the operations and the faults. Where each one falls is up to the machine."""

import itertools
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from random import Random

import psutil

from hangar._support.errors import HangarError

from harness.campaign import checks, faults
from harness.campaign.operations import Failed, Operation

FAULTS_PER_ROUND = 10
_OPERATIONS_PER_ROUND = 4
_KINDS = {
    "create": 2,
    "scale": 2,
    "upgrade": 2,
    "sleep": 2,
    "idle": 4,
    "backup": 2,
    "clone": 2,
    "migrate": 5,
    "rotate": 4,
    "reset": 3,
    "rewind": 3,
    "delete": 2,
}
_FEWEST, _MOST = 2, 4


def none_within(check, seconds=180):
    """Waits for `check` to find nothing."""
    deadline = time.monotonic() + seconds
    while True:
        try:
            found = check()
        except HangarError as error:
            found = [str(error)]
        if not found:
            return
        assert time.monotonic() < deadline, "\n".join(found[:20])
        time.sleep(0.5)


class Campaign:
    def __init__(self, world, seed):
        self._world = world
        self._random = Random(seed)
        self._names = (f"s{seed}t{number}" for number in itertools.count())
        self._began = time.monotonic()

    def _say(self, text):
        print(f"{time.monotonic() - self._began:6.1f} {text}", flush=True)

    def operation(self, kind, name=None):
        return Operation(self._world, self._random, kind, name, next(self._names))

    def populate(self):
        wanted = [self.operation("create") for _ in range(_FEWEST - len(self._world.loads))]
        with ThreadPoolExecutor() as pool:
            list(pool.map(Operation.run, wanted))

    def _operations(self):
        tenants, chosen = sorted(self._world.loads), []
        if not self._world.counts["rounds"]:  # So that even the shortest campaign has one.
            chosen.append(self.operation("reset", tenants[0]))
        while len(chosen) < _OPERATIONS_PER_ROUND:
            kind = self._random.choices(list(_KINDS), _KINDS.values())[0]
            kinds = [kind, *(operation.kind for operation in chosen)]
            if (
                kinds.count("reset") + kinds.count("rewind") <= 1
                and len(tenants) + kinds.count("create") + kinds.count("clone") <= _MOST
                and len(tenants) - kinds.count("delete") >= _FEWEST
            ):
                chosen.append(self.operation(kind, self._random.choice(tenants)))
        return chosen

    def _attempt(self, operation):
        self._say(operation)
        self._world.counts[f"operation {operation.kind}"] += 1
        try:
            operation.run()
        except Failed as failure:
            self._say(f"  failed: {str(failure).splitlines()[-1]}")
            return False
        self._say(f"  done: {operation}")
        return True

    def _strike(self, kind, victim, make, seconds):
        with suppress(psutil.NoSuchProcess):
            if fault := make():
                with fault:
                    self._world.counts[f"fault {kind}"] += 1
                    self._say(f"* {kind} {victim}" + f" for {seconds:.0f} s" * (kind != "kill"))
                    time.sleep(seconds * (kind != "kill"))

    @property
    def faults(self):
        return sum(n for name, n in self._world.counts.items() if name.startswith("fault"))

    def round(self):
        random, world, operations = self._random, self._world, self._operations()
        world.counts["rounds"] += 1
        world.counts["overlaps on one tenant"] += len(operations) - len(
            {o.name for o in operations}
        )
        events = [(random.uniform(0, 8), operation) for operation in operations]
        events += [
            (random.uniform(1, 25), (*faults.draw(world, random), random.uniform(1, 12)))
            for _ in range(FAULTS_PER_ROUND)
        ]
        began, attempts, strikes = time.monotonic(), {}, []
        with ThreadPoolExecutor(len(events)) as pool:
            for moment, event in sorted(events, key=lambda pair: pair[0]):
                time.sleep(max(began + moment - time.monotonic(), 0))
                if isinstance(event, Operation):
                    attempts[event] = pool.submit(self._attempt, event)
                else:
                    strikes.append(pool.submit(self._strike, *event))
            for strike in strikes:
                strike.result()
            self._revive()
        self._do_again([operation for operation, ok in attempts.items() if not ok.result()])
        self.check()

    def _revive(self):
        """Each of these two brings back the other. Without both, it takes a command."""
        roles = self._world.hangar.processes()
        if not any(role.startswith(("supervisor", "system.manager")) for role in roles):
            self._world.counts["times `up` was needed"] += 1
            self._world.hangar("up")

    def _do_again(self, failed):
        """Without faults, each must now succeed."""
        world = self._world
        none_within(lambda: checks.unwell(world))
        for operation in sorted(failed, key=lambda o: (o.kind == "sleep", o.kind != "delete")):
            world.counts["commands run again"] += 1
            self._say(f"again: {operation}")
            if operation.kind in ("create", "delete") or operation.name in world.loads:
                operation.run()
            else:
                operation.abandon()

    def check(self):
        world = self._world
        none_within(lambda: checks.unconverged(world))
        for load in world.loads.values():
            before = load.acknowledged
            none_within(
                lambda load=load, n=before: (
                    [f"{load.name} takes no write"] * (load.acknowledged == n)
                )
            )
        none_within(lambda: checks.suspended(world), 10)
        assert checks.wrong_secrets(world) == []
        assert checks.breaches(world) == []
        none_within(lambda: checks.leaks(world), 60)
        assert checks.crashes(world) == []
        self._say(f"all holds, after {self.faults} faults")
