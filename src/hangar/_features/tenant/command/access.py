"""hangar use, kubectl and kubeconfig."""

import os
import signal
import subprocess
import sys

import click

from hangar._client import contexts, output, reach, service_accounts, tenants
from hangar._client.session import FIELD_MANAGER, Session
from hangar._command import merging, options
from hangar._features.audit.resource import records_requests
from hangar._features.routing import command as gateway
from hangar._kube.blocking import BlockingClient
from hangar._kube.kubeconfig import Access
from hangar._support import yamltext
from hangar._support.files import memory_file


def _as_service_account(
    session: Session, key: str, access: Access, account: str, seconds: float
) -> Access:
    if not 600 <= seconds <= 2**32:
        raise click.UsageError("A token's --duration is at least 10m, and at most 100 years.")
    with reach.access(session, tenant := tenants.running(session, key)) as own:
        admin = BlockingClient(own, FIELD_MANAGER)
        access = service_accounts.access_as(admin, access, account, seconds)
    if not records_requests(tenant):
        output.say(
            f"For `hangar rbac`, first run `hangar scale {tenant.short_name} --record-requests`."
        )
    return access


@click.command()
@options.tenant(required=False)
@click.option(
    "--via",
    type=click.Choice(["sni", "path"]),
    help="Go through the gateway's port for all tenants. With path, the tenant is made to "
    "trust the gateway's key.",
)
@options.service_account("Give the rights of this ServiceAccount, and not an administrator's.")
@click.option(
    "--duration",
    type=options.seconds,
    default="24h",
    show_default=True,
    metavar="DURATION",
    help="How long the ServiceAccount's token is valid.",
)
@options.hub
@options.timeout
def kubeconfig(
    key: str | None, via: str | None, service_account: str | None, duration: float
) -> None:
    """Print a tenant's admin kubeconfig or, without a name, the hub's."""
    session = options.session()
    if key:
        access = session.admin_access(tenant := session.tenant(key))
        access = gateway.through_gateway(tenant, access, via) if via else access
        if service_account:
            access = _as_service_account(session, key, access, service_account, duration)
        elif via == "path":
            gateway.ask_for_path(session, tenant)
        click.echo(yamltext.dump(contexts.tenant_config(tenant, access)), nl=False)
    elif via or service_account:
        raise click.UsageError("--via and --service-account are for a tenant. Give its NAME.")
    else:
        click.echo(yamltext.dump(session.hub_config), nl=False)


@click.command()
@options.tenant()
@options.hub
def use(key: str) -> None:
    """Make a tenant the current context of your kubeconfig."""
    session = options.session()
    merging.merge(session, session.tenant(key), contexts.target(), switch=True)


class _EndsAtName(click.Command):
    """After NAME and Hangar's own options, every argument is kubectl's. No `--` is needed."""

    def parse_args(self, context: click.Context, arguments: list[str]) -> list[str]:
        at, has_name = 0, False
        while at < len(arguments) and (word := arguments[at]) != "--":
            is_ours = word.partition("=")[0] in ("--hub", "--hub-context")
            if has_name and not is_ours:
                arguments = [*arguments[:at], "--", *arguments[at:]]
                break
            has_name |= not word.startswith("-")
            at += 2 if is_ours and "=" not in word else 1
        return super().parse_args(context, arguments)


@click.command(cls=_EndsAtName)
@options.tenant()
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED, metavar="ARGS...")
@options.hub
def kubectl(key: str, arguments: tuple[str, ...]) -> None:
    """Run kubectl against a tenant, in the tenant's own version.

    For example: hangar kubectl dev get pods -A
    """
    session = options.session()
    tenant = tenants.running(session, key)
    version = tenant.installed_version or tenant.version
    session.fetch([("kubectl", version)])
    program = session.cache.path("kubectl", version)
    with reach.access(session, tenant) as access:
        config = yamltext.dump(contexts.tenant_config(tenant, access))
        with memory_file(config.encode()) as path:
            command, env = [str(program), *arguments], os.environ | {"KUBECONFIG": path}
            if not session.external_hub:
                signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Or exec would keep it ignored.
                os.execve(program, command, env)
            # We stay, for the tunnel.
            with subprocess.Popen(command, env=env, close_fds=False) as running:
                signal.signal(signal.SIGINT, signal.SIG_IGN)
                signal.signal(signal.SIGTERM, lambda *_: running.terminate())
    sys.exit(running.returncode if running.returncode >= 0 else 128 - running.returncode)
