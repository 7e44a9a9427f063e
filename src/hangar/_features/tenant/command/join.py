"""hangar join-command."""

import shlex
import time
from datetime import timedelta

import click

from hangar._api import names
from hangar._client import output, reach, tenants
from hangar._client.session import FIELD_MANAGER, Session
from hangar._command import options
from hangar._features.tenant.plan.kubeadm import CLUSTER_INFO
from hangar._kube import bootstrap_token
from hangar._kube.blocking import BlockingClient
from hangar._kube.models import ConfigMap
from hangar._kube.objects import SECRET
from hangar._pki.certificates import public_key_hash
from hangar._support.errors import TimedOut


def _await_signature(session: Session, client: BlockingClient, token: str) -> None:
    while time.monotonic() < session.deadline:
        for info in client.follow(ConfigMap, CLUSTER_INFO):
            if info and bootstrap_token.has_signed(info, token):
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

    if not 10 <= ttl <= 10 * 365 * 86400:
        raise click.BadParameter("Choose from 10s to 87600h.", param_hint="--ttl")
    session = options.session()
    tenant = tenants.running(session, key)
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
