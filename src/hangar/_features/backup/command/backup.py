"""hangar backup."""

import secrets
from typing import Any

import click

from hangar._api import names
from hangar._client import output, tenants, waiting
from hangar._client.session import Session
from hangar._command import options
from hangar._features.backup.command.places import Place, place_options
from hangar._features.backup.resource import Backup, BackupSpec, Destination
from hangar._kube.model import ObjectMeta
from hangar._support import clock
from hangar._support.errors import BadInput, HangarError, TimedOut


def new_key(tenant_key: str) -> str:
    return f"{tenant_key}-{clock.now():%Y%m%d-%H%M%S}-{secrets.token_hex(2)}"


def require_hub(session: Session, key: str) -> None:
    session.require_embedded("backup --system")
    if key != "default/hub":
        raise BadInput("With --system, NAME is hub.")


@click.command()
@options.tenant()
@click.option(
    "--to",
    required=True,
    metavar="PATH-OR-URL",
    help="Where to write the archive: a new file, or s3://BUCKET/KEY.",
)
@place_options
@click.option(
    "--allow-unencrypted",
    is_flag=True,
    help="Write to S3 without a passphrase, although the archive holds CA keys.",
)
@click.option("--volumes", is_flag=True, help="Also save the volumes of its local nodes.")
@click.option(
    "--system", is_flag=True, help="Act on the embedded hub's own resources. NAME must be hub."
)
@options.waiting
def backup(
    key: str, to: str, allow_unencrypted: bool, volumes: bool, system: bool, **given: Any
) -> None:
    """Save a tenant's data, spec and CAs in one archive."""
    session, place = options.session(), Place.of(to, **given)
    if place.s3 and not (place.passphrase or allow_unencrypted):
        raise BadInput(
            "An archive holds CA keys. For S3, give --passphrase-file or --allow-unencrypted."
        )
    if not place.s3 and place.file.exists():
        raise BadInput(f"{to} exists. Choose another name, or delete it.")
    if system:
        from hangar._features.backup.command import hub_archive  # gRPC is slow to import.

        require_hub(session, key)
        session.prepare()
        keys = hub_archive.save(session.home, *place.store(), place.passphrase)
        return output.say(f"Saved the hub's {keys} keys in {to}. Tenants' data is not among them.")
    if tenants.has_nodes(session, session.tenant(key)) and volumes:
        session.prepare_nodes()
    destination, place = place, place.for_manager(session)
    spec = BackupSpec(
        key.partition("/")[2], Destination(), allow_unencrypted=allow_unencrypted, volumes=volumes
    )
    made = place.submit(session, Backup(ObjectMeta.of(new_key(key)), spec))
    if not (session.waits or place.is_relayed(session)):
        return output.say(f"{made.title} is on its way.")
    try:
        if place.is_relayed(session):
            from hangar._features.backup.command import relayed  # aiohttp is slow to import.

            relayed.download(session, made, place.file, place.passphrase)
        status = waiting.until_settled(session, Backup, made.key).status
    except HangarError as error:
        if not isinstance(error, TimedOut):
            session.hub.remove(made)
        raise
    session.hub.remove(made)  # And with it, the Secret.
    place.copy_to(destination)
    return output.say(
        f"Saved {status.keys} keys of tenant {names.short(key)} in {to}: "
        f"{status.size_bytes} bytes, "
        f"{'encrypted' if place.passphrase else 'not encrypted, with its CA keys'}."
    )
