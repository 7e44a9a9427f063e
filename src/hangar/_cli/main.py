"""The entry points. They turn errors into messages and exit statuses."""

import importlib
import os
import re
import signal
import sys
from typing import cast

import click
from click.shell_completion import get_completion_class

from hangar import __version__
from hangar._binaries import catalog, defaults
from hangar._binaries.cache import Cache
from hangar._client import output
from hangar._command import options
from hangar._command.groups import LazyGroup
from hangar._support.errors import HangarError

_TENANT, _BACKUP = "_features.tenant.command", "_features.backup.command"
_ENCRYPTION, _ETCD = "_features.encryption.command", "_features.etcd.command"
_HISTORY = "_features.history.command"
_SECTIONS = {
    "Clusters": {
        "create": f"{_TENANT}.create:create",
        "list": "_cli.inspect:list_tenants",
        "describe": "_cli.inspect:describe",
        **{name: f"{_TENANT}.lifecycle:{name}" for name in ("start", "stop", "restart", "scale")},
        "upgrade": "_features.upgrade.command:upgrade",
        "delete": f"{_TENANT}.delete:delete",
        "undelete": "_features.retention.command:undelete",
    },
    "Using a cluster": {
        **{name: f"{_TENANT}.access:{name}" for name in ("use", "kubectl", "kubeconfig")},
        "join-command": f"{_TENANT}.join:join_command",
        "load": "_features.nodes.command:load",
        **{name: f"_cli.{name}:{name}" for name in ("apply", "wait", "run", "logs", "diagnose")},
    },
    "Testing an operator": {
        **{name: f"_features.audit.command:{name}" for name in ("rbac", "requests")},
        "simulate": "_features.simulated_nodes.command:simulate",
    },
    "Time travel": {
        **{name: f"{_HISTORY}.checkpoints:{name}" for name in ("checkpoint", "reset")},
        **{name: f"{_HISTORY}.changes:{name}" for name in ("history", "diff")},
    },
    "Data and keys": {
        **{name: f"{_BACKUP}.{name}:{name}" for name in ("backup", "restore", "clone")},
        "migrate": "_features.migration.command:migrate",
        **{name: f"{_ENCRYPTION}.encrypt:{name}" for name in ("encrypt", "decrypt")},
        "rotate": "_cli.rotate:rotate",
    },
    "The fleet": {
        **{name: f"_features.{name}.command:{name}" for name in ("datastore", "catalog")},
        "etcd": f"{_ETCD}.group:etcd",
        "adopt": "_features.adoption.command:adopt",
    },
    "Hangar itself": {
        **{name: f"_cli.hub:{name}" for name in ("up", "down")},
        "tools": "_cli.tools:tools",
        **{name: f"_cli.manager:{name}" for name in ("manager", "manifests")},
        "kms-plugin": f"{_ENCRYPTION}.plugin:kms_plugin",
        **{name: f"_cli.main:{name}" for name in ("completion", "version")},
    },
    "": {"gateway": "_cli.gateway:gateway", "task": "_cli.main:task"},
}
_TASKS = {
    name: f"{_ETCD}.task:{name}" for name in ("save", "erase", "fetch", "install", "inspect")
} | {"relay": f"{_ENCRYPTION}.relay:relay", "go-test": "_cli.go_test:go_test"}

_IN_THE_NAME = "Write NAME as namespace/name."
_NEVER_ASKS = "Hangar never asks for confirmation, so leave it out."
_OPTION_HINTS = {
    "--name": "Give the name as an argument, as in `hangar create dev`.",
    "--image": "Hangar needs no node image. Choose a version with --kubernetes-version.",
    "--wait": "Hangar waits by default. --timeout says for how long.",
    "--kubeconfig": "Set KUBECONFIG for tenants' contexts, or give --hub for the hub.",
    "--context": "Choose the hub's context with --hub-context.",
    **dict.fromkeys(("-n", "--namespace"), _IN_THE_NAME),
    **dict.fromkeys(("-A", "--all-namespaces"), "Listings always cover all namespaces."),
    **dict.fromkeys(("-y", "--yes", "--force"), _NEVER_ASKS),
    **dict.fromkeys(("-c", "--container"), "Give the component as the second argument."),
}
"""For the options that users of kubectl and kind try."""


@click.group(
    cls=LazyGroup,
    sections=_SECTIONS,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 99},
)
@click.version_option(__version__, message="hangar %(version)s")
@options.hub
def hangar() -> None:
    """Hangar runs real Kubernetes control planes, with no Docker and no root.

    Start with `hangar create demo`. Each cluster is called a tenant, and the Kubernetes API that
    holds the tenants is called the hub. A tenant's NAME is `name` or `namespace/name`.
    """


@click.group(cls=LazyGroup, sections={"": _TASKS})
def task() -> None:
    """Run one step of a task for the manager."""


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
def completion(shell: str) -> None:
    """Print the completion script for a shell.

    For bash, put `eval "$(hangar completion bash)"` in ~/.bashrc.
    """
    completer = get_completion_class(shell)
    assert completer
    click.echo(completer(hangar, {}, "hangar", "_HANGAR_COMPLETE").source())


@click.command()
def version() -> None:
    """Print Hangar's version, and those that it runs by default."""
    output.show(f"hangar {__version__}")
    kubernetes = defaults.kubernetes(Cache.from_environment())
    output.show(f"Kubernetes {kubernetes}, etcd {catalog.CURRENT_ETCD}")


def _run(command: click.Group) -> None:
    try:
        command.main(prog_name=command.name, standalone_mode=False)
    except click.ClickException as error:
        if isinstance(error, click.NoSuchOption) and (
            hint := _OPTION_HINTS.get(error.option_name)
        ):
            error = click.UsageError(f"{error.message} {hint}", error.ctx)
        error.show()
        sys.exit(error.exit_code)
    except click.Abort:
        output.say("Interrupted. What the hub was already asked for goes on.")
        # Not sys.exit, which would wait for the threads that are downloading.
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.raise_signal(signal.SIGINT)
    except HangarError as error:
        output.say(f"Error: {error}")
        sys.exit(error.exit_status)
    except OSError as error:
        place = f"{os.fsdecode(error.filename)}: " if error.filename else ""
        output.say(f"Error: {place}{error.strerror or error}. Correct that and try again.")
        sys.exit(1)


def kubectl_etcd() -> None:
    # kubectl's users write -o=json, which Click would read as the value "=json".
    sys.argv[1:] = [re.sub("^(-[a-z])=", r"\1", word) for word in sys.argv[1:]]
    main(cast(click.Group, importlib.import_module(f"hangar.{_ETCD}.group").plugin))


def main(command: click.Group = hangar) -> None:
    # gRPC would log past our own output, and prepare for forks that never happen.
    os.environ.update(GRPC_VERBOSITY="NONE", GRPC_ENABLE_FORK_SUPPORT="0")
    try:
        _run(command)
        status = 0
    except SystemExit as ending:
        status = int(ending.code or 0)
    if "rattler" in sys.modules or "obstore" in sys.modules:
        # Their threads can still be calling into Python, which aborts if it is exiting just then.
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(status)
    sys.exit(status)
