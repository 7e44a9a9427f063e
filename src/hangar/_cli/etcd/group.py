import click

from hangar import __version__
from hangar._cli.etcd import admin, clusters, scope
from hangar._client import contexts

_COMMANDS: list[click.Command] = [*admin.COMMANDS, *clusters.COMMANDS]


@click.group(commands=_COMMANDS)
@scope.of_members
def etcd() -> None:
    """Run and look after etcd clusters."""


@click.group(
    "kubectl-etcd", commands=_COMMANDS, context_settings={"help_option_names": ["-h", "--help"]}
)
@click.version_option(__version__, message="kubectl-etcd %(version)s")
@scope.of_members
@click.pass_context
def plugin(context: click.Context) -> None:
    """Look after the etcd clusters, and pods of etcd, in your current context."""
    context.meta["usual_kubeconfig"] = contexts.target()
