"""hangar clone."""

import click

from hangar._api import names
from hangar._cli import options
from hangar._cli.data import places
from hangar._cli.data.filling import Encrypted, carry_out, new_tenant
from hangar._cli.keys import encrypt
from hangar._client import output, waiting
from hangar._client.session import Session
from hangar._kube.objects import Object, dig, is_deleting, key_of
from hangar._plan import copies
from hangar._support.errors import BadInput, HangarError


@click.command()
@click.argument("source", shell_complete=options.complete_tenants)
@options.tenant()
@click.option(
    "--datastore", metavar="DS", help="By default, it is placed as the source's spec says."
)
@options.waiting
def clone(source: str, key: str, datastore: str | None) -> None:
    """Copy a tenant, running or not, into a new one, with CAs of its own and without the nodes."""
    session = options.session()
    while True:
        original = session.tenant(names.tenant_key(source))
        try:
            return _clone(session, original, key, datastore)
        except HangarError:
            current = session.hub.get(names.TENANT, key_of(original)) or original
            made = session.hub.get(names.TENANT, key)
            if _version(current) == _version(original) or (made and not is_deleting(made)):
                raise
        output.say(f"Tenant {source} was upgraded meanwhile. Starting again with its new version.")
        waiting.until(session, names.TENANT, key, lambda tenant: not tenant)


def _version(tenant: Object) -> str:
    return str(dig(tenant, "spec.kubernetes.version"))


def _clone(session: Session, original: Object, key: str, datastore: str | None) -> None:
    namespace, _, source_name = key_of(original).partition("/")
    if not key.startswith(f"{namespace}/"):
        raise BadInput(f"A clone is in its source's namespace. Name it {namespace}/NAME.")
    if session.hub.get(names.TENANT, key):
        raise BadInput(f"Tenant {names.short(key)} exists. Choose another name, or delete it.")
    annotations = copies.inherited_annotations(original)
    new = new_tenant(
        session, key, original["spec"], annotations, datastore or dig(original, "spec.dataStore")
    )
    spec = {"tenant": key.partition("/")[2], "source": {"tenant": source_name}}
    its_own, encrypted = session.hub.get(names.ENCRYPTION, key_of(original)), None
    if its_own and not is_deleting(its_own):
        encrypted = Encrypted(its_own["spec"], encrypt.own_credentials(session, its_own))
    carry_out(
        session, key, new, encrypted, lambda its: places.create(session, names.RESTORE, its, spec)
    )
