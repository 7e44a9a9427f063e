import os
import re
import signal
import sys

import click

from hangar import __version__
from hangar._cli import (
    access,
    adopt,
    apply,
    create,
    hub,
    inspect,
    lifecycle,
    load,
    logs,
    manager,
    options,
    task,
    tools,
)
from hangar._cli.catalog import catalog
from hangar._cli.data.backup import backup
from hangar._cli.data.clone import clone
from hangar._cli.data.datastores import datastore, migrate
from hangar._cli.data.restore import restore
from hangar._cli.diagnose import diagnose
from hangar._cli.etcd.group import etcd, plugin
from hangar._cli.keys.encrypt import decrypt, encrypt
from hangar._cli.keys.plugin import kms_plugin
from hangar._cli.keys.rotate import rotate
from hangar._cli.run import run
from hangar._cli.wait import wait
from hangar._client import output
from hangar._support.errors import HangarError


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 99})
@click.version_option(__version__, message="hangar %(version)s")
@options.hub
def hangar() -> None:
    """Real Kubernetes control planes, with no Docker and no root.

    Start with `hangar create demo`. NAME is `name` or `namespace/name`.
    """


@hangar.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
def completion(shell: str) -> None:
    """Print the completion script for a shell.

    For bash, put `eval "$(hangar completion bash)"` in ~/.bashrc.
    """
    from click.shell_completion import get_completion_class

    completer = get_completion_class(shell)
    assert completer
    click.echo(completer(hangar, {}, "hangar", "_HANGAR_COMPLETE").source())


for _single in (
    etcd,
    backup,
    restore,
    clone,
    migrate,
    datastore,
    encrypt,
    decrypt,
    rotate,
    kms_plugin,
    run,
    wait,
    diagnose,
    catalog,
):
    hangar.add_command(_single)
for _module in (
    *(access, adopt, apply, create, hub, inspect, lifecycle),
    *(load, logs, manager, task, tools),
):
    for _command in _module.COMMANDS:
        hangar.add_command(_command)


def _run(command: click.Group) -> None:
    try:
        command.main(prog_name=command.name, standalone_mode=False)
    except click.ClickException as error:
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
    main(plugin)


def main(command: click.Group = hangar) -> None:
    try:
        _run(command)
        status = 0
    except SystemExit as ending:
        status = int(ending.code or 0)
    if "rattler" in sys.modules:
        # Its threads can still be calling into Python, which does not survive that while it exits.
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(status)
    sys.exit(status)
