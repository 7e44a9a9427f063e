"""hangar rotate. Each feature rotates its own keys."""

import click

from hangar._api import names
from hangar._command import options
from hangar._features.ca_rotation import command as ca_rotation
from hangar._features.encryption.command import encrypt
from hangar._features.routing import command as gateway
from hangar._features.tenant.command import certificates


@click.command()
@options.tenant()
@click.argument("what", type=click.Choice(["encryption-key", "certificates", "ca", "key"]))
@click.option("--finish", is_flag=True, help="With ca, stop trusting the old CA.")
@click.option(
    "--force",
    is_flag=True,
    help="With --finish, go on even if something still depends on the old CA.",
)
@click.option("--system", is_flag=True, help="Act on Hangar's own gateway instead of on a tenant.")
@click.option(
    "--namespace",
    default=names.SYSTEM_NAMESPACE,
    show_default=True,
    help="With --system and --hub, the namespace in which the chart is installed.",
)
@options.waiting
def rotate(key: str, what: str, finish: bool, force: bool, system: bool, namespace: str) -> None:
    """Replace a tenant's keys or certificates, or the gateway's key.

    \b
    hangar rotate dev encryption-key
    hangar rotate dev certificates
    hangar rotate dev ca             (the CA and the ServiceAccount key)
    hangar rotate dev ca --finish
    hangar rotate --system gateway key
    """
    if (finish and what != "ca") or (force and not finish):
        raise click.UsageError("--finish goes with ca, and --force with --finish.")
    session = options.session()
    if system or what == "key":
        if (system, names.short(key), what) != (True, "gateway", "key"):
            raise click.UsageError(
                "To replace the gateway's key, run `hangar rotate --system gateway key`."
            )
        session.show_hub()
        gateway.replace_key(session, namespace)
        return
    tenant = session.tenant(key)
    session.show_hub()
    if what == "encryption-key":
        encrypt.rotate(session, tenant)
    elif what == "certificates":
        certificates.rotate(session, tenant)
    elif finish:
        ca_rotation.finish(session, tenant, force=force)
    else:
        ca_rotation.start(session, tenant)
