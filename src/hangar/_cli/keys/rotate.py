"""hangar rotate."""

import os

import click

from hangar._api import names
from hangar._cli import options
from hangar._cli.keys import encrypt
from hangar._cli.session import Session
from hangar._support.errors import BadInput


def _encryption_key(session: Session, key: str) -> None:
    if not (current := session.hub.get(names.ENCRYPTION, key)):
        name = options.short(key)
        raise BadInput(f"Tenant {name} is not encrypted. Run `hangar encrypt {name}`.")
    asked = {names.ROTATE_KEY_ANNOTATION: os.urandom(4).hex()}
    encrypt.finish(session, key, encrypt.submit(session, key, current["spec"], annotations=asked))


@click.command()
@options.tenant()
@click.argument("what", type=click.Choice(["encryption-key"]))
@options.waiting
def rotate(key: str, what: str) -> None:
    """Replace a tenant's encryption key."""
    session = Session.of()
    session.tenant(key)
    _encryption_key(session, key)
