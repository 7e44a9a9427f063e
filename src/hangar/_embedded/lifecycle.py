"""Bringing a home's processes up and down."""

import os
import shutil
import signal
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from typing import Any

import msgspec

from hangar import __version__
from hangar._binaries import catalog, defaults
from hangar._binaries.cache import Cache
from hangar._embedded import manifest as manifests
from hangar._helper import launch as helper
from hangar._supervisor import marker
from hangar._supervisor.launch import launch
from hangar._support import sockets
from hangar._support.errors import HangarError, TimedOut
from hangar._support.files import locked
from hangar._support.home import Home, system_workload

ESSENTIAL = [system_workload(name) for name in ("manager", "gateway", "datastore")]
"""The manager is ready only once the hub answers, which is before the hub calls itself ready."""

_POLL_SECONDS = 0.02


def summary(home: Home, names: Sequence[str] | None) -> dict[str, Any]:
    """What the supervisor says of these Workloads, or of all. Empty if it does not run."""
    try:
        return dict(sockets.call(home.supervisor_socket, "summary", timeout=10, names=names))
    except OSError:
        return {}


def is_up(home: Home) -> bool:
    states = summary(home, ESSENTIAL)
    return len(states) == len(ESSENTIAL) and all(state["rolledOut"] for state in states.values())


def _manifest(home: Home, cache: Cache) -> manifests.Manifest:
    """The home's own, or what a new one gets."""
    etcd = catalog.CURRENT_ETCD if cache.has("etcd", catalog.CURRENT_ETCD) else catalog.CONDA_ETCD
    return manifests.read(home) or manifests.Manifest(defaults.for_hub(cache), etcd, {})


def required_tools(home: Home, cache: Cache) -> list[tuple[str, str]]:
    """For a new home, try to fetch the current etcd before asking."""
    manifest = _manifest(home, cache)
    return [
        ("kube-apiserver", manifest.kubernetes_version),
        ("kube-controller-manager", manifest.kubernetes_version),
        ("etcd", manifest.etcd_version),
    ]


def _one_command_at_a_time(home: Home) -> AbstractContextManager[None]:
    return locked(home.run / "command.lock")


def create(home: Home, kubernetes_version: str, etcd_version: str) -> None:
    with _one_command_at_a_time(home):
        if not manifests.read(home):
            manifests.create(home, kubernetes_version, etcd_version)


def start(
    home: Home,
    cache: Cache,
    deadline: float,
    etcd_flags: Mapping[str, str] = {},
    *,
    only_hub_etcd: bool = False,
) -> None:
    """Have the supervisor run Hangar's own processes. `required_tools` must be cached."""

    with _one_command_at_a_time(home):
        if home.half_restored.exists() and not only_hub_etcd:
            raise HangarError(
                "A restore of the hub broke off. Run `hangar restore --system hub` again."
            )
        manifest = manifests.read(home) or manifests.create(home, *_manifest(home, cache)[:2])
        supervisor = launch(home)

        # Imported while the supervisor starts.

        from hangar._embedded import pki, workloads

        pki.ensure(home, manifest)
        pending = workloads.system_workloads(home, cache, manifest._replace(etcd_flags=etcd_flags))
        if only_hub_etcd:
            pending = workloads.only_hub_etcd(pending)
        while pending:
            try:
                workload = msgspec.to_builtins(pending[0])
                sockets.call(home.supervisor_socket, "apply", timeout=10, workload=workload)
                pending.pop(0)
            except OSError as error:
                if supervisor.poll() or time.monotonic() > deadline:
                    raise HangarError(
                        f"The supervisor of {home.root} does not start. See {home.supervisor_log}."
                    ) from error
                if supervisor.returncode == 0:  # It gave way to one that has since stopped.
                    supervisor = launch(home)
                time.sleep(_POLL_SECONDS)


def replace_outdated_supervisor(home: Home, deadline: float) -> None:
    """Once the manager is this release's. It starts another, which adopts every process."""

    def version() -> object:
        # Part of the summary, because a supervisor of any release answers that call.
        manager = system_workload("manager")
        return summary(home, [manager]).get(manager, {}).get("supervisorVersion")

    if version() == __version__:
        return
    with suppress(ProcessLookupError):
        os.kill(int(home.supervisor_lock.read_text()), signal.SIGKILL)
    while version() != __version__:
        if time.monotonic() > deadline:
            raise TimedOut(f"The supervisor has not come back. See {home.supervisor_log}.")
        time.sleep(_POLL_SECONDS)


def wait_for(
    home: Home, names: Sequence[str], deadline: float, say: Callable[[str], None]
) -> None:
    """Until Hangar's own Workloads of these names are ready."""
    last_heard = time.monotonic()
    while True:
        states = summary(home, [system_workload("hub"), *names])
        if states:
            last_heard = time.monotonic()
        elif time.monotonic() - last_heard > 5:
            raise HangarError(
                f"The supervisor has gone; see {home.supervisor_log}. Run `hangar up`."
            )
        for name, state in states.items():
            if state["failure"]:
                short = name.partition(".")[2]
                raise HangarError(
                    f"Hangar's {short} keeps exiting: {state['failure']}. Remove the cause and "
                    f"run `hangar up`; `hangar logs --system {short}` has more."
                )
        lacking = [name for name in names if not states.get(name, {}).get("rolledOut")]
        if not lacking:
            return
        if time.monotonic() > deadline:
            short = lacking[0].partition(".")[2]
            raise TimedOut(f"Hangar's {short} is not ready. See `hangar logs --system {short}`.")
        say("Starting the hub.")
        time.sleep(_POLL_SECONDS)


def stop(home: Home, deadline: float, *, purge: bool) -> None:
    with _one_command_at_a_time(home):
        while True:
            try:
                # With this lock held, a manager on its way out cannot start another supervisor.
                with locked(home.supervisor_lock, wait=False):
                    _end_leftovers(home)
                    helper.shut_down(home, purge=purge)
                    if purge:
                        _erase(home)
                    return
            except BlockingIOError:
                with suppress(OSError):
                    sockets.call(
                        home.supervisor_socket, "abort" if purge else "shutdown", timeout=2
                    )
                if time.monotonic() > deadline:
                    raise TimedOut(
                        f"The supervisor (process {home.supervisor_lock.read_text()}) has not "
                        "stopped. Kill it, and run `hangar down` again."
                    ) from None
                time.sleep(_POLL_SECONDS)


def _end_leftovers(home: Home) -> None:
    """There are some if the supervisor was dead."""
    began = time.monotonic()
    asked: set[int] = set()
    while found := marker.find(home):
        overdue = time.monotonic() - began > 5
        for pid in found if overdue else found.keys() - asked:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL if overdue else signal.SIGTERM)
                os.kill(pid, signal.SIGCONT)
        asked.update(found)
        time.sleep(_POLL_SECONDS)


def _erase(home: Home) -> None:
    """Only what Hangar made, and the manifest after the data, so that this can be run again."""
    for directory in (
        home.workloads,
        home.volumes,
        home.images,
        home.image_cache,
        home.pki,
        home.logs,
    ):
        if directory.exists():
            shutil.rmtree(directory)
    home.manifest.unlink(missing_ok=True)
    shutil.rmtree(home.run)
    with suppress(OSError):
        home.root.rmdir()
