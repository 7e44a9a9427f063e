"""How much a member may store, and when defragmenting it is worth its pause."""

from hangar._features.etcd.resource.defrag import DefragRule
from hangar._support.quantity import bytes_in

_LOG_BYTES = 6 * 64 * 2**20
"""etcd keeps five files of its log, and prepares a sixth."""
_MAX_QUOTA = 8 * 2**30
"""The most that etcd recommends."""


def quota_for(volume: int) -> int:
    """Beside the log, the data must fit twice: defragmenting copies it."""
    return min(max((volume - _LOG_BYTES) // 2, volume // 8), _MAX_QUOTA)


def next_quota(current: int, volume: int, size: int, *, limited: bool) -> int:
    """It falls only if the volume is a real limit, and data of that `size` keeps room to grow."""
    fitting = quota_for(volume)
    return fitting if fitting > current or (limited and 2 * size < fitting) else current


def reason_to_defragment(rule: DefragRule, size: int, in_use: int, quota: int) -> str | None:
    free = size - in_use
    if rule.all:
        return "All"
    if free > bytes_in("200Mi" if rule.free_space_above is None else rule.free_space_above):
        return "FreeSpace"
    crowded = rule.quota_usage_above and 100 * size > quota * int(rule.quota_usage_above[:-1])
    if crowded and free >= bytes_in("32Mi" if rule.min_reclaim is None else rule.min_reclaim):
        return "QuotaUsage"
    return None
