"""A migration has no kind of its own. It is asked for by a change to a tenant's spec.dataStore."""

from hangar._api import names
from hangar._api.tenant import LOWER_REVISION_ANNOTATION, REQUEST_ANNOTATION, Tenant

REVERT_ANNOTATION = f"{names.HANGAR}/revert-failed-migration"
"""If the next migration fails, spec.dataStore is set back. The annotation goes when that ends."""


def attempt_of(tenant: Tenant) -> str:
    """What a user changes to have a failed migration tried again at once."""
    marks = LOWER_REVISION_ANNOTATION, REQUEST_ANNOTATION
    asked = "".join(tenant.annotations.get(mark, "")[:40] for mark in marks)
    return f"{tenant.metadata.generation}{asked}"
