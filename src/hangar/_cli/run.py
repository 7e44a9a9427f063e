"""hangar run."""

import os
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from types import FrameType
from typing import Any

import click

from hangar._api import names
from hangar._cli import under_test
from hangar._cli.under_test import Settings, UnderTest
from hangar._client import contexts, manifests, output, reach, tenants
from hangar._client.blueprint import annotations_for
from hangar._client.diagnosis import bundle, report
from hangar._client.diagnosis.examination import Examination
from hangar._client.session import Session
from hangar._client.temporary import closing
from hangar._client.temporary.layout import new_directory
from hangar._client.temporary.stack import Run, RunOptions
from hangar._client.temporary.workspace import Workspace
from hangar._command import options
from hangar._command.node_options import node_options
from hangar._command.simulated_options import simulated_options
from hangar._features.pool.resource import Pool
from hangar._kube.objects import pruned
from hangar._sdk.cluster import ADMIN_VARIABLE
from hangar._supervisor.marker import OWNER_VARIABLE
from hangar._support.errors import BadInput, HangarError

_ENDINGS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_INTERRUPTED = 128 + signal.SIGINT


def _on_endings(handler: Any) -> None:
    for number in _ENDINGS:
        if signal.getsignal(number) != signal.SIG_IGN:  # As under nohup.
            signal.signal(number, handler)


def _leave(number: int, _: FrameType | None) -> None:
    sys.exit(128 + number)


def _in_foreground() -> bool:
    with suppress(OSError), Path("/dev/tty").open("rb") as terminal:
        return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return False


def _execute(command: Sequence[str], env: dict[str, str]) -> int:
    try:
        process = subprocess.Popen(command, env=env, close_fds=False)
    except OSError as error:
        output.say(f"Error: {command[0]}: {error.strerror}. Check that it can be run.")
        return 126

    def pass_on(number: int, _: FrameType | None) -> None:
        if not (number == signal.SIGINT and _in_foreground()):  # The terminal has told it.
            process.send_signal(number)

    _on_endings(pass_on)
    status = process.wait()
    _on_endings(_leave)
    return status if status >= 0 else 128 - status


def _environment(session: Session, workspace: Workspace, run: Run) -> dict[str, str]:
    running = [t for t in map(session.tenant, run.keys) if not t.is_stopped]
    configs = [
        contexts.tenant_config(tenant, run.enter_context(reach.access(session, tenant)))
        for tenant in running
    ]
    if configs:
        path = workspace.kubeconfig("run", contexts.combined(configs))
    else:
        path = workspace.hub_kubeconfig(session)
    env = os.environ | session.environment | {OWNER_VARIABLE: workspace.token}
    env["HANGAR_TENANT"] = names.short(run.keys[0]) if run.keys else ""
    if not shutil.which("kubectl") and not session.external_hub:
        version = running[0].version if running else None
        session.fetch([kubectl := ("kubectl", session.resolve("kubectl", version))])
        env["PATH"] = os.pathsep.join(
            [*os.get_exec_path(), str(session.cache.path(*kubectl).parent)]
        )
    return env | {
        "KUBECONFIG": str(path),
        ADMIN_VARIABLE: str(path),
        "USE_EXISTING_CLUSTER": "true",
    }


def _test(
    session: Session, workspace: Workspace, run: Run, asked: Settings, command: Sequence[str]
) -> int:
    env = _environment(session, workspace, run)
    if not asked.are_given:
        return _execute(command, env)
    if not run.keys:
        raise BadInput("The files have no tenant for the options to act on. Add one.")
    tenants.running(session, run.keys[0])
    with UnderTest(session, workspace, run.keys[0], asked) as program:
        status = _execute(command, env | program.set_up())
        try:
            program.report(status)
        except HangarError as error:
            output.say(f"Error: {error}")
            return status or error.exit_status
    return status


def _diagnose(session: Session, keys: Sequence[str], out: Path, since: float) -> None:
    try:
        with Examination(since=since) as examination:
            examination.hub(session, keys)
            output.say(report.render(examination, fold=report.in_github_actions()))
            bundle.write(examination, out)
        output.say(f"The evidence is in {out}.")
    except (HangarError, OSError) as error:
        output.say(f"Warning: there are no diagnostics: {error}")


def _check(asked: RunOptions, command: Sequence[str]) -> None:
    if not asked.key and (asked.fresh or asked.keep_running):
        raise click.UsageError("--fresh and --keep-running go with --name.")
    if asked.key and asked.pool:
        raise click.UsageError("Give --name or --pool, not both.")
    if pruned(asked.settings) and (asked.pool or asked.documents):
        raise click.UsageError("With -f or --pool, the manifests say what the tenants are like.")
    if command[0] != "kubectl" and not shutil.which(command[0]):
        if "/" in command[0] and Path(command[0]).exists():
            output.say(f"Error: {command[0]} cannot be run. Make it executable.")
            sys.exit(126)
        output.say(f"Error: there is no program {command[0]}. Check its name, and PATH.")
        sys.exit(127)


@click.command(context_settings={"allow_interspersed_args": False})
@click.argument("command", nargs=-1, required=True, metavar="-- COMMAND")
@options.manifests(required=False)
@options.kubernetes_version
@options.controllers
@node_options
@simulated_options
@options.record_requests
@under_test.with_options
@click.option("--pool", metavar="NAME", help="Claim the tenant from this Pool.")
@click.option(
    "--name",
    help="Use this tenant of your own hub. It is stopped at the end, and resumed next time.",
)
@click.option(
    "--keep-running", is_flag=True, help="With --name, leave the tenant running at the end."
)
@click.option("--fresh", is_flag=True, help="With --name, first delete the tenant and its data.")
@click.option(
    "--out",
    type=click.Path(path_type=Path),
    default="hangar-diagnostics",
    show_default=True,
    metavar="DIR",
    help="The directory that gets resources, events and logs after a failure.",
)
@options.hub
@options.timeout
def run(
    command: tuple[str, ...],
    files: tuple[str, ...],
    pool: str | None,
    name: str | None,
    keep_running: bool,
    fresh: bool,
    out: Path,
    applied: tuple[str, ...],
    **settings: Any,
) -> None:
    """Bring up a temporary cluster, run a command against it, and remove the cluster.

    The command gets KUBECONFIG and USE_EXISTING_CLUSTER=true, and its exit status is passed on.
    HANGAR_ADMIN_KUBECONFIG keeps all rights, and meets no faults.
    """

    pool, key = (None if text is None else names.tenant_key(text) for text in (pool, name))
    session, workspace, began = options.session(), Workspace(new_directory()), time.time()
    for_hub, for_tenant = (manifests.read(session, one) if one else [] for one in (files, applied))
    program = Settings(for_tenant, *(settings.pop(name) for name in Settings._fields[1:]))
    asked = RunOptions(
        for_hub, settings, pool, key, fresh, keep_running, bool(program.service_account)
    )
    _check(asked, command)
    program.check(session)
    annotations_for(settings)
    bundle.check(out)
    brings_pool = any(resource["kind"] == Pool.KIND.name for _, resource in asked.documents)
    if is_private := not (session.external_hub or key or (pool and not brings_pool)):
        session.home = workspace.home
    _on_endings(_leave)
    try:
        with Run(session, workspace.open(os.getpid()), asked) as stack:
            try:
                stack.bring_up()
                for tenant in map(session.tenant, stack.keys if fresh else []):
                    session.refresh_context(tenant)
                status = _test(session, workspace, stack, program, command)
            except BadInput:
                raise
            except HangarError as error:
                output.say(f"Error: {error}")
                status = error.exit_status
            if status not in (0, _INTERRUPTED):
                _diagnose(session, [] if is_private else stack.keys, out, began)
    finally:
        _on_endings(lambda *_: None)
        for problem in closing.close(workspace):
            output.say(f"Warning: {problem}")
    sys.exit(status)
