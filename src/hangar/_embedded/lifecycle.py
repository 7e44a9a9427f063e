"""Bringing a home's processes up and down."""

import os
import shutil
import signal
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from typing import Any

from hangar._embedded import manifest as manifests
from hangar._helper import launch as helper
from hangar._supervisor import marker
from hangar._support import sockets
from hangar._support.errors import HangarError, TimedOut
from hangar._support.files import locked
from hangar._support.home import Home, system_workload
from hangar._toolbox import catalog
from hangar._toolbox.cache import Cache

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


def required_tools(home: Home) -> list[tuple[str, str]]:
    """A home keeps the versions that it was created with."""
    manifest = manifests.read(home)
    kubernetes = manifest.kubernetes_version if manifest else catalog.KUBERNETES.default_version
    etcd = manifest.etcd_version if manifest else catalog.ETCD.default_version
    return [
        ("kube-apiserver", kubernetes),
        ("kube-controller-manager", kubernetes),
        ("etcd", etcd),
    ]


def _one_command_at_a_time(home: Home) -> AbstractContextManager[None]:
    return locked(home.run / "command.lock")


def start(
    home: Home,
    cache: Cache,
    deadline: float,
    etcd_flags: Mapping[str, str] = {},
    *,
    only_hub_etcd: bool = False,
) -> None:
    """Have the supervisor run Hangar's own processes. `required_tools` must be cached."""
    from hangar._supervisor.launch import launch

    with _one_command_at_a_time(home):
        if home.half_restored.exists() and not only_hub_etcd:
            raise HangarError(
                "A restore of the hub broke off. Run `hangar restore --system hub` again."
            )
        versions = dict(required_tools(home))
        new = manifests.Manifest(versions["kube-apiserver"], versions["etcd"], {})
        manifest = manifests.completed(home, manifests.read(home) or new)
        supervisor = launch(home)

        # Imported while the supervisor starts.
        import msgspec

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
        asked.update(found)
        time.sleep(_POLL_SECONDS)


def _erase(home: Home) -> None:
    """Only what Hangar made, and the manifest after the data, so that this can be run again."""
    for directory in (home.workloads, home.volumes, home.images, home.pki, home.logs):
        if directory.exists():
            shutil.rmtree(directory)
    home.manifest.unlink(missing_ok=True)
    shutil.rmtree(home.run)
    with suppress(OSError):
        home.root.rmdir()
