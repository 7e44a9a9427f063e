"""What the manager's flags decide."""

import zlib
from datetime import timedelta
from typing import NamedTuple

from hangar._api import names
from hangar._api.datastore import DEFAULT_DATASTORE


class Shard(NamedTuple):
    """A manager's share of the hub. A resource refers only within its namespace, so all that is
    in one namespace goes to one shard. The first also has what is in none."""

    number: int = 0
    total: int = 1

    @property
    def is_first(self) -> bool:
        return not self.number

    def has(self, key: str) -> bool:
        namespace = key.rpartition("/")[0]
        return zlib.crc32(namespace.encode()) % self.total == self.number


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
    shard: Shard = Shard()
