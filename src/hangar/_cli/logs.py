"""hangar logs."""

import click

from hangar._api import names
from hangar._client.session import Session
from hangar._command import options
from hangar._command.logs import SYSTEM, show_files, show_pods
from hangar._support.errors import BadInput
from hangar._support.home import system_workload


def _pods_of(session: Session, name: str, system: bool) -> tuple[str, str]:
    """A namespace and a selector."""
    if not system:
        tenant = session.tenant(names.tenant_key(name))
        return tenant.namespace, f"{names.NAME_LABEL}={tenant.name}"
    if name != "manager":
        raise BadInput(f"On a cluster, Hangar has no part {name!r}. Choose manager.")
    return "", "app.kubernetes.io/name=hangar"


@click.command()
@click.argument("name", shell_complete=options.complete_tenants)
@click.argument("component", required=False)
@click.option(
    "--system",
    is_flag=True,
    help=f"Print the log of a part of Hangar. NAME is then one of {', '.join(SYSTEM)}.",
)
@click.option(
    "--tail",
    type=click.IntRange(0),
    metavar="N",
    help="Print only this many lines from the end of each log.",
)
@click.option("-f", "--follow", is_flag=True, help="Keep printing new lines.")
@options.hub
def logs(name: str, component: str | None, system: bool, tail: int | None, follow: bool) -> None:
    """Print the logs of a tenant's components. On this machine, it works with the hub down."""
    session = options.session()
    if session.external_hub:
        return show_pods(session, *_pods_of(session, name, system), name, component, tail, follow)
    if system and name not in SYSTEM:
        raise BadInput(f"Hangar has no part {name!r}. Choose from {', '.join(SYSTEM)}.")
    workload = system_workload(name) if system else names.tenant_workload(names.tenant_key(name))
    return show_files(session.home.logs / workload, name, component, tail, follow)
