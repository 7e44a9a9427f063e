"""When defragmenting a member is worth its pause."""

from hangar._api.etcd.defrag import Rule
from hangar._support.quantity import bytes_in


def reason_to_defragment(rule: Rule, size: int, in_use: int, quota: int) -> str | None:
    free = size - in_use
    if rule.all:
        return "All"
    if free > bytes_in("200Mi" if rule.free_space_above is None else rule.free_space_above):
        return "FreeSpace"
    crowded = rule.quota_usage_above and 100 * size > quota * int(rule.quota_usage_above[:-1])
    if crowded and free >= bytes_in("32Mi" if rule.min_reclaim is None else rule.min_reclaim):
        return "QuotaUsage"
    return None
