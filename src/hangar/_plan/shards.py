"""Which DataStore a tenant that names none goes to."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping

from hangar._api import names
from hangar._kube.objects import (
    Object,
    annotations_of,
    dig,
    is_deleting,
    is_true,
    key_of,
    labels_of,
)
from hangar._plan.tenant import invalid
from hangar._support.errors import Stalled

_TERM = re.compile(
    r"\s*(?:!\s*(?P<absent>[-./\w]+)|(?P<key>[-./\w]+)\s*(?:(?P<sign>!=|==?)\s*(?P<value>[-.\w]*)"
    r"|\s(?P<word>in|notin)\s*\((?P<values>[-.\w, ]*)\))?)\s*(?:,|$)"
)


def _holds(term: re.Match[str], labels: Mapping[str, str]) -> bool:
    if term["absent"]:
        return term["absent"] not in labels
    if not (term["sign"] or term["word"]):
        return term["key"] in labels
    values = [value.strip() for value in (term["value"] or term["values"] or "").split(",")]
    return (labels.get(term["key"]) in values) != (
        (term["sign"] or term["word"]) in ("!=", "notin")
    )


def selector(text: str) -> Callable[[Mapping[str, str]], bool]:
    """As kubectl takes it. An empty one matches all."""
    terms, position, text = [], 0, text.strip()
    while position < len(text):
        if len(text) > 1024 or not (term := _TERM.match(text, position)):
            raise invalid(
                f"The datastore selector {text[:100]!r} is not a label selector. "
                "Write one such as tier=gold,region!=east."
            )
        terms.append(term)
        position = term.end()
    return lambda labels: all(_holds(term, labels) for term in terms)


def is_draining(datastore: Object) -> bool:
    return names.is_switched_on(datastore, names.DRAIN_ANNOTATION)


def why_closed(datastore: Object) -> Stalled | None:
    """To new tenants."""
    name = key_of(datastore)
    if is_deleting(datastore):
        return Stalled("DataStoreDeleting", f"DataStore {name} is being deleted. Choose another.")
    if is_draining(datastore) or names.is_switched_on(datastore, names.CORDON_ANNOTATION):
        message = f"DataStore {name} is cordoned. Choose another, or uncordon it."
        return Stalled("DataStoreCordoned", message, retry_after=2)
    return None


def selector_of(tenant: Object, default: str | None) -> str | None:
    return annotations_of(tenant).get(names.SELECTOR_ANNOTATION, default)


def least_loaded(datastores: Iterable[Object], text: str, load: Counter[str]) -> str:
    """By tenants, and then by bytes."""
    matches = selector(text)
    able = [
        (load[key_of(found)], dig(found, "status.sizeBytes", 0), key_of(found))
        for found in datastores
        if matches(labels_of(found)) and is_true(found, names.READY) and not why_closed(found)
    ]
    if not able:
        which = f" that matches {text!r}" if text else ""
        raise Stalled(
            "NoDataStore",
            f"No DataStore{which} is Ready and takes tenants. See `hangar datastore list`.",
            retry_after=2,
        )
    return min(able)[2]
