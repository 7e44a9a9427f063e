"""hangar kubeconfig, kubectl and join-command."""

import os
import shlex
import signal
import subprocess
import sys
import time
from datetime import timedelta

import click

from hangar._api import names
from hangar._cli import options
from hangar._client import contexts, output, reach, targets
from hangar._client.session import FIELD_MANAGER, Session
from hangar._kube import bootstrap_token
from hangar._kube.blocking import BlockingClient
from hangar._kube.objects import CONFIG_MAP, SECRET, dig
from hangar._support import yamltext
from hangar._support.errors import TimedOut
from hangar._support.files import memory_file


@click.command()
@options.tenant(required=False)
@click.option(
    "--via", type=click.Choice(["sni", "path"]), help="Through the gateway's port for all tenants."
)
@options.hub
def kubeconfig(key: str | None, via: str | None) -> None:
    """Print a tenant's admin kubeconfig or, without a name, the hub's."""
    session = options.session()
    if key:
        access = session.admin_access(tenant := session.tenant(key))
        access = reach.through_gateway(tenant, access, via) if via else access
        click.echo(yamltext.dump(contexts.tenant_config(tenant, access)), nl=False)
    elif via:
        raise click.UsageError("--via is for a tenant. Give its NAME.")
    else:
        click.echo(session.hub_kubeconfig.read_bytes(), nl=False)


@click.command()
@options.tenant()
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED, metavar="-- ARGS")
@options.hub
def kubectl(key: str, arguments: tuple[str, ...]) -> None:
    """Run the kubectl of a tenant's version against that tenant."""
    session = options.session()
    tenant = targets.running_tenant(session, key)
    asked = dig(tenant, "spec.kubernetes.version")
    version = dig(tenant, "status.kubernetesResources.version.version", asked).removeprefix("v")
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


def _await_signature(session: Session, client: BlockingClient, token: str) -> None:
    while time.monotonic() < session.deadline:
        for info in client.follow(CONFIG_MAP, "kube-public/cluster-info"):
            if bootstrap_token.has_signed(info, token):
                return
    raise TimedOut(
        "The tenant's controller-manager has not signed cluster-info. "
        "Check that its bootstrapsigner controller is on."
    )


@click.command("join-command")
@options.tenant()
@click.option(
    "--ttl",
    type=options.seconds,
    default="24h",
    metavar="DURATION",
    show_default=True,
    help="How long the token is valid.",
)
@options.hub
@options.timeout
def join_command(key: str, ttl: float) -> None:
    """Make a bootstrap token, and print the `kubeadm join` command for it."""
    from hangar._pki.certificates import public_key_hash

    if not 10 <= ttl <= 10 * 365 * 86400:
        raise click.BadParameter("Choose from 10s to 87600h.", param_hint="--ttl")
    session = options.session()
    tenant = targets.running_tenant(session, key)
    token, description = (
        bootstrap_token.generate(),
        f"Made by `hangar join-command {names.short(key)}`.",
    )
    with reach.access(session, tenant) as access:
        client = BlockingClient(access, FIELD_MANAGER)
        client.create(SECRET, bootstrap_token.secret(token, timedelta(seconds=ttl), description))
        _await_signature(session, client, token)
    endpoint = session.admin_access(tenant, for_nodes=True).server.removeprefix("https://")
    if endpoint.startswith(("127.", "[::1]")):
        output.say(
            f"Warning: only this machine reaches {endpoint}. For other machines, set "
            "spec.networkProfile.address."
        )
    arguments = ["--token", token]
    arguments += ["--discovery-token-ca-cert-hash", public_key_hash(access.ca)]
    click.echo(shlex.join(["kubeadm", "join", endpoint, *arguments]))


COMMANDS = [kubeconfig, kubectl, join_command]
