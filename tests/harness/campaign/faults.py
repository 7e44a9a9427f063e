"""Each fault is a context manager, and lasts for as long as it is entered."""

import errno
import re
from contextlib import contextmanager, suppress
from functools import partial

import psutil

_VICTIMS = {
    "the manager": "system.manager/",
    "the supervisor": "supervisor",
    "the gateway": "system.gateway/",
    "the hub": "system.hub/.*/(etcd|kube-apiserver)",
    "the default datastore": "system.datastore/",
    "an API server": "tenant.*/kube-apiserver",
    "kine or a KMS plugin": "tenant.*/(kine|python)",
    "a controller-manager or scheduler": "tenant.*/kube-(controller-manager|scheduler)",
    "the spare": "spare.",
}
_WEIGHTS = [4, 2, 1, 2, 1, 2, 2, 1, 1]


def _process(world, victim, draw):
    found = sorted(world.hangar.processes().items())
    pids = [pid for role, its in found if re.match(_VICTIMS[victim], role) for pid in its]
    return psutil.Process(pids[draw % len(pids)]) if pids else None


@contextmanager
def _killed(process):
    process.kill()
    yield


@contextmanager
def _suspended(process):
    process.suspend()
    yield
    with suppress(psutil.NoSuchProcess):
        process.resume()


@contextmanager
def _full(disk, number):
    with (filler := disk / f"filler-{number}").open("wb", buffering=0) as file:
        try:
            while True:
                file.write(bytes(2**22))
        except OSError as error:
            assert error.errno == errno.ENOSPC
    yield
    filler.unlink()


def draw(world, random):
    """A kind, what it strikes, and a function that gives the fault, or None without a victim."""
    kind = random.choices(["kill", "suspend", "cut", "fill"], [9, 4, 5, 2])[0]
    number = random.randrange(2**30)
    if kind == "fill":
        return kind, "the disk", partial(_full, world.disk, number)
    if kind == "cut":
        link = world.links[name := random.choice(sorted(world.links))]
        return kind, name, random.choice([link.reset, link.stalled])
    victim = random.choices(list(_VICTIMS), _WEIGHTS)[0]

    def make():
        process = _process(world, victim, number)
        return process and (_killed if kind == "kill" else _suspended)(process)

    return kind, victim, make
