"""A tenant's limit, what counts against it, and the policy by which its API server refuses."""

from collections import deque
from typing import NamedTuple

from hangar._api import names
from hangar._api.tenant import Tenant
from hangar._features.storage_limit.resource import MIN_LIMIT, NO_LIMIT, STORAGE_LIMIT_ANNOTATION
from hangar._features.tenant.plan import write_limits
from hangar._kube import objects
from hangar._kube.planned import Planned, make
from hangar._storage.keyspace import COMPACTION_SECONDS
from hangar._support import quantity

POLICY = f"storage-limit.{names.HANGAR}"
STORED, REWRITTEN, BYPASSED = "TooMuchStored", "TooMuchRewritten", "LimitBypassed"

_WITHOUT_CAPACITY = 2 * 2**30
_SHARE_IF_SHARED, _SHARE_IF_ALONE, _SHARE_WITH_REWRITES = 0.25, 0.5, 0.75
_BUCKET_SECONDS = 10
_SLACK = 16 * 2**20
_SMALL = 4096
"""In characters: a Lease, or what an object may gain while it is being deleted."""


class Limit(NamedTuple):
    stored: int
    with_rewrites: int
    """A datastore holds a replaced or deleted value until it compacts."""


def _stated(tenant: Tenant) -> int | None:
    size = quantity.parse(tenant.annotations.get(STORAGE_LIMIT_ANNOTATION, ""))
    return size if size and size >= MIN_LIMIT else None


def _is_off(tenant: Tenant) -> bool:
    return tenant.annotations.get(STORAGE_LIMIT_ANNOTATION, "").lower() == NO_LIMIT


def mistyped(tenant: Tenant) -> list[str]:
    is_given = STORAGE_LIMIT_ANNOTATION in tenant.annotations
    return [STORAGE_LIMIT_ANNOTATION] * (is_given and not (_stated(tenant) or _is_off(tenant)))


def limit_of(tenant: Tenant, capacity: int | None, is_alone: bool) -> Limit | None:
    if _is_off(tenant):
        return None
    if (size := _stated(tenant)) or not capacity:
        return Limit(size or _WITHOUT_CAPACITY, 2 * (size or _WITHOUT_CAPACITY))
    size = int(capacity * (_SHARE_IF_ALONE if is_alone else _SHARE_IF_SHARED))
    return Limit(size, min(2 * size, int(capacity * _SHARE_WITH_REWRITES)))


class Meter:
    def __init__(self) -> None:
        self.stored = 0
        self.written = 0
        """All the values that it has seen written."""
        self._rewritten = 0
        self._buckets: deque[list[float]] = deque()
        self._forgiving_until = self._forgives_from = 0.0

    def add(self, now: float, replaced: int, written: int) -> None:
        self.stored += written - replaced
        self.written += written
        if written or now > self._forgiving_until:
            self.add_rewritten(now, replaced)

    def add_rewritten(self, now: float, size: int) -> None:
        if not self._buckets or now > self._buckets[-1][0] + _BUCKET_SECONDS:
            self._buckets.append([now, 0])
        self._buckets[-1][1] += size
        self._rewritten += size

    def rewritten(self, now: float) -> int:
        while self._buckets and self._buckets[0][0] < now - COMPACTION_SECONDS:
            self._rewritten -= int(self._buckets.popleft()[1])
        return self._rewritten

    def verdict(self, now: float, limit: Limit | None) -> str:
        """Deleting is the cure for storing too much, so that does not count. Only once in a while,
        though, or a tenant could fill the datastore by creating and deleting in turns."""
        if not limit:
            return ""
        if self.stored <= limit.stored:
            self._forgiving_until = 0
            return REWRITTEN * (self.stored + self.rewritten(now) > limit.with_rewrites)
        if now >= self._forgives_from or self._forgiving_until:
            self._forgiving_until = self._forgives_from = now + COMPACTION_SECONDS
        return REWRITTEN if self.rewritten(now) > limit.with_rewrites - limit.stored else STORED


class Baseline(NamedTuple):
    """The meter at a moment when the policy was in force."""

    at: float
    stored: int
    written: int

    def is_bypassed(self, meter: Meter, limit: Limit) -> bool:
        """What the policy lets through, such as finalizers, rewrites each object about once."""
        slack = max(limit.stored // 4, _SLACK)
        has_grown = meter.stored > self.stored + slack
        return has_grown or meter.written > self.written + self.stored + 2 * slack


def explain(verdict: str, limit: Limit) -> str:
    named = f"its storage limit of {quantity.shown(limit.stored)}"
    if verdict == STORED:
        return (
            f"This cluster is over {named}. Delete objects, or ask its owner to raise the limit."
        )
    return (
        f"This cluster has rewritten more in {COMPACTION_SECONDS // 60} minutes than {named} "
        "allows. It takes writes again when the datastore has compacted them."
    )


def _size_of(name: str) -> str:
    """CEL cannot serialize, but it can format."""
    managed = f"{name}.metadata.?managedFields.orValue([])"
    return f"size('%s'.format([{name}])) - size('%s'.format([{managed}]))"


def plan_policy(verdict: str, limit: Limit | None) -> Planned:
    if not (verdict and limit):
        return []
    is_update, system = "request.operation == 'UPDATE'", write_limits.SYSTEM
    exempt = {name: write_limits.EXEMPT[name] for name in ("servers", "questions", "tokens")} | {
        "evictions": f"{write_limits.SUBRESOURCE} == 'eviction'",
        "heartbeats": f"request.resource.resource == 'nodes' && {is_update} && {system}",
    }
    growth, least_refused = "variables.size - variables.oldSize", int(verdict == STORED)
    allowed = (
        f"({write_limits.EXEMPT['leases']} && variables.size < {_SMALL}) || ({is_update} && "
        f"{growth} < (has(oldObject.metadata.deletionTimestamp) ? {_SMALL} : {least_refused}))"
    )
    rule = {
        "apiGroups": ["*"],
        "apiVersions": ["*"],
        "resources": ["*/*"],
        "operations": ["CREATE", "UPDATE"],
        "scope": "*",
    }
    policy = {
        "failurePolicy": "Fail",
        "matchConstraints": {"resourceRules": [rule]},
        "matchConditions": [
            {"name": f"not-{name}", "expression": f"!({text})"} for name, text in exempt.items()
        ],
        "variables": [
            {"name": "size", "expression": _size_of("object")},
            {"name": "oldSize", "expression": _size_of("oldObject")},
        ],
        "validations": [
            {"expression": allowed, "reason": "Forbidden", "message": explain(verdict, limit)}
        ],
    }
    enforced = {"policyName": POLICY, "validationActions": ["Deny"]}
    return [
        *make(objects.ADMISSION_POLICY, POLICY, spec=policy),
        *make(objects.ADMISSION_POLICY_BINDING, POLICY, spec=enforced),
    ]
