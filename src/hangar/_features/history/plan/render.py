"""Changes as users read them."""

import difflib
import math
from typing import Any

from hangar._features.history.plan import head as heads
from hangar._features.history.plan.head import Entry, Head, stamp
from hangar._features.history.plan.objects import Pair, StoredObject
from hangar._features.history.resource import HistoryEntry
from hangar._kube.merge import LAST_APPLIED, without
from hangar._kube.objects import Object, dig, includes
from hangar._support import yamltext

_NOT_SECRET = ("apiVersion", "kind", "type", "metadata")
_SEEN_WITHIN_SECONDS = 0.5
_MAX_LINES = 20_000
_MAX_CHARACTERS = 100_000


def _essence(stored: StoredObject | None) -> Object:
    """Without what changes though nobody has changed the object."""
    if not stored:
        return {}
    content = without(stored.content, ["metadata.managedFields"])
    if annotations := dig(content, "metadata.annotations"):
        kept = {name: value for name, value in annotations.items() if name != LAST_APPLIED}
        content["metadata"] = content["metadata"] | {"annotations": kept}
    if stored.key.startswith(b"minions/") and (conditions := dig(content, "status.conditions")):
        steady = [without(one, ["lastHeartbeatTime"]) for one in conditions]
        content["status"] = content["status"] | {"conditions": steady}
    return content


def is_noise(pair: Pair) -> bool:
    """A heartbeat, a rewrite under another key, or an allocator's bookkeeping."""
    key, before, after = pair
    if before and after and before.value == after.value:
        return True
    is_heartbeat = key.startswith(b"minions/") and _essence(before) == _essence(after) != {}
    return is_heartbeat or key.startswith(b"ranges/")


def _managed_fields(stored: StoredObject | None) -> dict[tuple[str, ...], Object]:
    entries = dig(stored and stored.content, "metadata.managedFields", [])
    return {
        tuple(one.get(f, "") for f in ("manager", "subresource", "time")): one for one in entries
    }


def _field_manager(pair: Pair, time: float) -> str:
    """Empty unless managedFields tell. A deletion leaves no trace there, nor does a scaling."""
    before, after = map(_managed_fields, pair[1:])
    if not (writers := after.keys() - before.keys()) and after:
        # An entry's time is in whole seconds, so a second write within one may not show.
        old, new = (without(_essence(side), ["status"]) for side in pair[1:])
        has_lost = {name for name in after if not includes(after[name], before[name])}
        recent = {f"{stamp(time - ago)[:19]}Z" for ago in (0, _SEEN_WITHIN_SECONDS)}
        writers = {
            name
            for name in after.keys() - has_lost
            if name[2] in recent and (name[1] == "status") == (old == new)
        }
    managers = {manager for manager, _, _ in writers}
    return managers.pop() if len(managers) == 1 else ""


def describe_change(head: Head, entry: Entry, pair: Pair) -> HistoryEntry:
    gap, subject = heads.gap_at(head, entry.time), pair.either
    return HistoryEntry(
        stamp(entry.time, math.ceil),
        "delete" if not pair.after else "update" if pair.is_same_object else "create",
        subject.name,
        subject.metadata.namespace,
        "hangar-reset" if entry.by_reset else _field_manager(pair, entry.time),
        stamp(gap[0]) if gap else "",
    )


def describe_gap(gap: tuple[float, float]) -> HistoryEntry:
    return HistoryEntry(stamp(gap[1], math.ceil), "gap", gap_since=stamp(gap[0]))


def _hidden(own: Any, other: Any, side: str) -> Any:
    """As kubectl diff hides them, so that it still shows which have changed."""
    if isinstance(own, dict):
        others = other if isinstance(other, dict) else {}
        return {name: _hidden(value, others.get(name), side) for name, value in own.items()}
    return "***" if other in (None, own) else f"*** ({side})"


def _without_secrets(own: Object, other: Object, side: str) -> Object:
    shown = own | {f: _hidden(own[f], other.get(f), side) for f in own if f not in _NOT_SECRET}
    if annotations := dig(own, path := "metadata.annotations"):  # Tools keep copies there.
        hidden = _hidden(annotations, dig(other, path), side)
        shown["metadata"] = own["metadata"] | {"annotations": hidden}
    return shown


def diff(pair: Pair) -> str:
    """Secrets' values are hidden, as is all that the tenant keeps encrypted."""
    subject, sides = pair.either, [side for side in pair[1:] if side]
    path = f"{subject.metadata.namespace}/{subject.name}".lstrip("/")
    files = f"a/{path}" if pair.before else "/dev/null", f"b/{path}" if pair.after else "/dev/null"
    unshown = f"--- {files[0]}\n+++ {files[1]}\n# It has changed, but is "
    if not all(side.content for side in sides):
        return unshown + "stored in a form that Hangar cannot read.\n"
    try:
        before, after = _essence(pair.before), _essence(pair.after)
        if pair.key.startswith(b"secrets/") or any(side.was_encrypted for side in sides):
            before, after = (
                _without_secrets(before, after, "before"),
                _without_secrets(after, before, "after"),
            )
        old, new = (
            yamltext.readable(one).splitlines(True) if one else [] for one in (before, after)
        )
    except RecursionError:
        return unshown + "nested too deeply to show.\n"
    is_short = len(old) + len(new) < _MAX_LINES
    text = "".join(difflib.unified_diff(old, new, *files)) if is_short else ""
    fits = is_short and len(text) <= _MAX_CHARACTERS
    return text if fits else unshown + "too large to show.\n"
