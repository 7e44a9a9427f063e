"""How much history a tenant keeps, and of which keys."""

from contextlib import suppress
from typing import NamedTuple

from hangar._api import names
from hangar._api.tenant import Tenant
from hangar._features.history.resource import HISTORY_ANNOTATION, HISTORY_SIZE_ANNOTATION
from hangar._features.retention.plan import is_disposable
from hangar._support import duration, quantity

DEFAULT_SECONDS = 24 * 3600
_DEFAULT_SIZE = 64 * 2**20
_SHARE_OF_DATASTORE = 1 / 32
_BESIDE_CHECKPOINTS = 600, 4 * 2**20
"""Without history, changes are still kept for a while, as merging each at once would cost more."""

EVENTS, LEASES = b"events/", b"leases/"
_HEARTBEATS = (
    *(b"masterleases/", b"peerserverleases/", b"leasecandidates/", b"leases/kube-node-lease/"),
    b"leases/kube-system/apiserver-",
)
_CONTROL_PLANES = (
    b"leases/kube-system/kube-controller-manager",
    b"leases/kube-system/kube-scheduler",
)
_HANGARS = tuple(
    f"validatingadmission{kind}/{name}.{names.HANGAR}".encode()
    for kind in ("policies", "policybindings")
    for name in ("write-permissions", "storage-limit")
)
_DEFAULT_SERVICE_CIDR = b"servicecidrs/kubernetes"
"""It follows the API server's flags, and Kubernetes 1.33 rewrites it every ten seconds."""
_NEVER = frozenset((*_CONTROL_PLANES, *_HANGARS, _DEFAULT_SERVICE_CIDR))


class Settings(NamedTuple):
    is_on: bool
    seconds: float
    size: int
    """Of the compressed changes, without the state that they begin with."""
    burst: int
    """What the journal may write before the datastore has compacted it."""


def _seconds(tenant: Tenant) -> float | None:
    with suppress(ValueError):
        return duration.seconds(tenant.annotations.get(HISTORY_ANNOTATION, ""))
    return None


def _size(tenant: Tenant) -> int | None:
    return quantity.parse(tenant.annotations.get(HISTORY_SIZE_ANNOTATION, "")) or None


def mistyped(tenant: Tenant) -> list[str]:
    values = {HISTORY_ANNOTATION: _seconds(tenant), HISTORY_SIZE_ANNOTATION: _size(tenant)}
    return [name for name, value in values.items() if value is None and name in tenant.annotations]


def is_on(tenant: Tenant) -> bool:
    return not is_disposable(tenant) if (seconds := _seconds(tenant)) is None else seconds > 0


def settings_of(tenant: Tenant, capacity: int | None) -> Settings:
    usual = min(_DEFAULT_SIZE, int(capacity * _SHARE_OF_DATASTORE)) if capacity else _DEFAULT_SIZE
    if not is_on(tenant):
        return Settings(False, *_BESIDE_CHECKPOINTS, usual)
    size = _size(tenant) or usual
    return Settings(True, _seconds(tenant) or DEFAULT_SECONDS, size, max(size, usual))


def is_recorded(key: bytes, before: bytes | None, after: bytes | None) -> bool:
    """What is not recorded is never reset either. Of a Lease, only its coming and going count."""
    if before == after or key in _NEVER or key.startswith(_HEARTBEATS):
        return False
    return before is None or after is None or not key.startswith(LEASES)
