"""Putting Hangar's objects into a tenant, and taking them out again."""

from collections.abc import Sequence

from hangar._features.tenant.plan.addons import is_ours
from hangar._kube.client import FIELD_MANAGER, Client
from hangar._kube.objects import (
    API_SERVICE,
    GATEWAY_CLASS,
    INGRESS_CLASS,
    Kind,
    Object,
    dig,
    includes,
    key_of,
)
from hangar._kube.planned import Planned
from hangar._kube.verbs import ApiError
from hangar._support.errors import Stalled
from hangar._support.tasks import together

_IMMUTABLE = ("roleRef", "addressType", "spec.clusterIP", "spec.selector.matchLabels")
_CONTESTED = (API_SERVICE, GATEWAY_CLASS, INGRESS_CLASS)
"""Users install others under the same names, and theirs win."""


def _is_still_ours(kind: Kind, current: Object) -> bool:
    """One that a user has applied over ours keeps our label."""
    if kind == API_SERVICE:
        return is_ours(current) and dig(current, "spec.service.name", "").startswith("hangar-")
    entries = dig(current, "metadata.managedFields", []) if kind in _CONTESTED else []
    managers = {entry["manager"] for entry in entries if "subresource" not in entry}
    return is_ours(current) and managers <= {FIELD_MANAGER}


async def ensure_object(client: Client, kind: Kind, wanted: Object) -> None:
    current = await client.get(kind, key_of(wanted))
    if current and kind in _CONTESTED and not _is_still_ours(kind, current):
        return
    fixed = [path for path in _IMMUTABLE if dig(wanted, path) is not None]
    conflicts = any(dig(current, path) not in (None, dig(wanted, path)) for path in fixed)
    if conflicts and not includes(current, wanted):
        await client.delete(kind, key_of(wanted))
        current = {}
    await client.ensure(kind, wanted, current, apply=True)


async def ensure_addon(
    client: Client, name: str, planned: Planned, places: Sequence[tuple[Kind, str]]
) -> None:
    """`places` are all that it can have. The first is made first, and deleted last."""
    try:
        if planned:
            await ensure_object(client, *planned[0])
            await together(ensure_object(client, *item) for item in planned[1:])
        if planned or is_ours(await client.get(*places[0])):
            staying = [(kind, key_of(resource)) for kind, resource in planned]
            for place in reversed(places):
                if place not in staying and _is_still_ours(place[0], await client.get(*place)):
                    await client.delete(*place)
    except ApiError as error:
        if error.code != 422:
            raise
        message = f"The tenant refuses the objects for {name}: {error}. Correct the spec."
        raise Stalled("AddonRefused", message, retry_after=5) from error
