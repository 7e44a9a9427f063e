"""What the manager's flags decide."""

from datetime import timedelta
from typing import NamedTuple

from hangar._api import names
from hangar._api.datastore import DEFAULT_DATASTORE


class Options(NamedTuple):
    default_datastore: str = DEFAULT_DATASTORE
    datastore_selector: str | None = None
    concurrent_reconciles: int | None = None
    reconcile_seconds: float | None = None
    # Timers stand still while a laptop sleeps, so none is trusted for longer.
    resync_seconds: float = 3600
    renew_within: timedelta = timedelta(0)
    concurrent_rollouts: int = 3
    beside_kamaji: bool = False
    kine_image: str = ""
    hangar_image: str = ""
    namespace: str = names.SYSTEM_NAMESPACE
    embedded_etcd_version: str | None = None
