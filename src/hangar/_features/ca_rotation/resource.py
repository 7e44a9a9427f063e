"""A CA rotation has no kind of its own. An annotation on the tenant asks for it."""

from hangar._api import names

ROTATE_CA_ANNOTATION = f"{names.HANGAR}/rotate-ca"
"""Its value is start, finish or force, and may go on with a dash and any text."""
CA_ANNOTATION = f"{names.HANGAR}/ca"
"""On a Node: the hash of the CA that its certificate is from."""
