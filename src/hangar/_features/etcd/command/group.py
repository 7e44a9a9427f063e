import click

from hangar import __version__
from hangar._client import contexts
from hangar._command.groups import LazyGroup
from hangar._features.etcd.command import scope

_HERE = "_features.etcd.command"
_SECTIONS = {
    "Clusters": {
        "list": f"{_HERE}.clusters:list_clusters",
        **{
            name: f"{_HERE}.clusters:{name}"
            for name in ("create", "delete", "recover", "restore", "logs")
        },
    },
    "Members": {
        "members": f"{_HERE}.admin:list_members",
        **{
            name: f"{_HERE}.admin:{name.replace('-', '_')}"
            for name in (
                *("status", "defrag", "compact", "alarm", "snapshot", "forfeit-leadership"),
                *("leave", "remove-member", "add-member"),
            )
        },
    },
}


@click.group(cls=LazyGroup, sections=_SECTIONS)
@scope.of_members
def etcd() -> None:
    """Run and look after etcd clusters."""


@click.group(
    "kubectl-etcd",
    cls=LazyGroup,
    sections=_SECTIONS,
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(__version__, message="kubectl-etcd %(version)s")
@scope.of_members
@click.pass_context
def plugin(context: click.Context) -> None:
    """Look after the etcd clusters, and pods of etcd, in a context of your kubeconfig."""
    context.meta["usual_kubeconfig"] = contexts.target()
