"""What `hangar rotate NAME certificates` does."""

from hangar._api import names
from hangar._api.tenant import UP_TO_DATE, Tenant
from hangar._client import output, waiting
from hangar._client.session import Session
from hangar._features.tenant.credentials import (
    LIFECYCLE_LABEL,
    ROTATE_ANNOTATION,
    asks_for_rotation,
)
from hangar._features.tenant.status import checksum, secret_places
from hangar._kube.models import Secret


def rotate(session: Session, tenant: Tenant) -> None:
    selector = f"{LIFECYCLE_LABEL},{names.NAME_LABEL}={tenant.name}"
    leaves = session.hub.read_all(Secret, tenant.namespace, labelSelector=selector)
    for secret in leaves:
        session.hub.annotate(secret, {ROTATE_ANNOTATION: ""})
    if not session.waits:
        return
    issued = [
        waiting.until(session, Secret, secret.key, lambda now: not asks_for_rotation(now))
        for secret in leaves
    ]
    wanted = {checksum(secret.data) for secret in issued}

    def has_rolled(now: Tenant) -> bool:
        in_use = {getattr(*place).checksum for place in secret_places(now).values()}
        return wanted <= in_use and now.is_true(UP_TO_DATE)

    waiting.until(session, Tenant, tenant.key, has_rolled, heed_stalls=True)
    tenant = waiting.until_settled(session, Tenant, tenant.key)
    session.refresh_context(tenant)
    output.say(
        f"{tenant.title} has new certificates. The old ones stay valid until they expire, or the "
        "CA is rotated."
    )
