"""Keeps objects as they were planned.

A spec is replaced whole. Applying it would leave what others have added: a container put in by
hand, or all that Kamaji had set in a tenant that is adopted.
"""

import json

from hangar._api import names
from hangar._api.ownership import check_ours, still_there
from hangar._api.tenant import RESTART_ANNOTATION
from hangar._kube.client import Client
from hangar._kube.informer import Informer
from hangar._kube.merge import merged
from hangar._kube.objects import (
    Object,
    annotations_of,
    dig,
    is_deleting,
    key_of,
    labels_of,
    owners_of,
    pruned,
)
from hangar._support.digest import digest

_OUR_KEYS = f"{names.HANGAR}/metadata"
"""Which labels and annotations to take off again. The others are other controllers'."""
# A tenant has no fields for these, or a cloud's webhook sets them.
_LEFT_TO_OTHERS = (
    *("externalTrafficPolicy", "internalTrafficPolicy", "trafficDistribution"),
    *("loadBalancerClass", "loadBalancerIP", "sessionAffinity", "sessionAffinityConfig"),
)


def _essence(resource: Object) -> str:
    return digest(
        [labels_of(resource), annotations_of(resource), owners_of(resource), resource.get("spec")]
    )


def kept_metadata(current: Object, wanted: Object) -> Object:
    former = annotations_of(current).get(_OUR_KEYS, "").split('"')
    ours = {part: dig(wanted, f"metadata.{part}", {}) for part in ("labels", "annotations")}
    metadata = current.get("metadata", {}) | wanted["metadata"]
    for part, entries in ours.items():
        present = dig(current, f"metadata.{part}", {})
        metadata[part] = {
            k: v for k, v in present.items() if f"{part}:{k}" not in former
        } | entries
    listed = [f"{part}:{name}" for part, entries in ours.items() for name in sorted(entries)]
    metadata["annotations"][_OUR_KEYS] = json.dumps(listed)
    metadata["ownerReferences"] = [
        *owners_of(wanted),
        *(owner for owner in owners_of(current) if not owner.get("controller")),
    ]
    return dict(metadata)


def _spec(current: Object, wanted: Object) -> Object:
    spec = (
        pruned({name: dig(current, f"spec.{name}") for name in _LEFT_TO_OTHERS}) | wanted["spec"]
    )
    if restarted := dig(current, "spec.template.metadata.annotations", {}).get(RESTART_ANNOTATION):
        kept = {"annotations": {RESTART_ANNOTATION: restarted}}
        spec = merged(spec, {"template": {"metadata": kept}})
    return dict(spec)


class Keeper:
    def __init__(self, hub: Client, *, dry_run: bool = False) -> None:
        self._hub = hub
        self._dry_run = dry_run
        self._settled: dict[tuple[str, str], tuple[str, str]] = {}
        """What was asked for, and what the hub made of it with its defaults."""

    async def ensure(self, informer: Informer[Object], wanted: Object) -> Object:
        key = key_of(wanted)
        place, current = (informer.kind.name, key), informer.get(key) or {}
        if current and self._settled.get(place) == (digest(wanted), _essence(current)):
            return current
        current = current or await self._hub.get(informer.kind, key)
        if current:
            if is_deleting(current):
                raise still_there(current)
            check_ours(current, wanted)
        update = wanted | {"apiVersion": informer.kind.api_version}
        update |= {"metadata": kept_metadata(current, wanted), "spec": _spec(current, wanted)}
        stored = await self._hub.put(informer.kind, update, dry_run=self._dry_run)
        if not self._dry_run:
            self._settled[place] = (digest(wanted), _essence(informer.remember(stored)))
        return stored

    async def discard(self, informer: Informer[Object], resource: Object) -> None:
        self._settled.pop((informer.kind.name, key_of(resource)), None)
        if not (self._dry_run or is_deleting(resource)):
            await self._hub.delete(informer.kind, key_of(resource), resource["metadata"]["uid"])
