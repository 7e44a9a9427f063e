"""hangar clone."""

import click

from hangar._api import names
from hangar._api.tenant import Tenant
from hangar._command import merging, options
from hangar._features.backup.command.filling import carry_out, new_restore, new_tenant
from hangar._features.backup.resource import RestoreSource
from hangar._features.encryption.command import encrypt
from hangar._features.encryption.resource import Encryption
from hangar._features.tenant import copies
from hangar._support import moments
from hangar._support.errors import BadInput


@click.command()
@click.argument("source", shell_complete=options.complete_tenants)
@options.tenant()
@click.option(
    "--datastore",
    metavar="DS",
    help="The DataStore for the clone. By default, it is placed as the source's spec says.",
)
@click.option(
    "--at",
    metavar="TIME",
    help="Copy the source as it was at this time: RFC 3339, or a duration ago such as 10m.",
)
@options.no_merge
@options.waiting
def clone(source: str, key: str, datastore: str | None, at: str | None, no_merge: bool) -> None:
    """Copy a tenant into a new one, which gets CAs of its own and no nodes."""
    session, moment = options.session(), "" if at is None else moments.parse(at)
    original, path = session.tenant(names.tenant_key(source)), merging.target(session, no_merge)
    if not key.startswith(f"{original.namespace}/"):
        raise BadInput(f"A clone is in its source's namespace. Name it {original.namespace}/NAME.")
    if session.hub.read(Tenant, key):
        raise BadInput(f"Tenant {names.short(key)} exists. Choose another name, or delete it.")
    annotations, spec = copies.inherited_annotations(original), original.spec
    new = new_tenant(session, key, spec.to_dict(), annotations, datastore or spec.data_store)
    if (encryption := session.hub.read(Encryption, original.key)) and not encryption.is_deleting:
        secret = encrypt.own_secret(session, encryption)
        new = new._replace(
            encryption=encryption.spec.to_dict(), credentials=secret.data if secret else None
        )
    restore = new_restore(key, RestoreSource(tenant=original.name, at=moment))
    merging.merge(session, carry_out(session, restore, new), path, switch=False)
