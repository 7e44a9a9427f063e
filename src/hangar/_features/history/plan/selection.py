"""A reset of some objects only, and what would make that wrong."""

from collections import defaultdict
from collections.abc import Sequence

from msgspec.structs import replace

from hangar._features.history.plan.objects import (
    CRDS,
    IP_ADDRESSES,
    NAMESPACES,
    SERVICES,
    Pair,
    StoredObject,
    is_type,
    selects,
    service_of,
)
from hangar._features.history.resource import Selector
from hangar._kube.objects import dig
from hangar._support.errors import BadInput


def _addresses_of(service: StoredObject | None) -> set[str]:
    spec = dig(service.content, "spec", {}) if service and service.key.startswith(SERVICES) else {}
    ports = [port.get("nodePort") for port in spec.get("ports", [])]
    return {
        *(f"the address {ip}" for ip in spec.get("clusterIPs", []) if ip != "None"),
        *(f"node port {n}" for n in (*ports, spec.get("healthCheckNodePort")) if n),
    }


def _foundations_of(stored: StoredObject) -> set[bytes | str]:
    """The keys of its namespace and its CRD, and the UID of its one owner."""
    kind, owners = stored.kind, stored.metadata.owner_references
    return {
        NAMESPACES + stored.metadata.namespace.encode(),
        CRDS + f"{kind.plural}.{kind.group}".encode(),
        *(owner.uid for owner in owners if len(owners) == 1),
    }


class Selection:
    """It is shown every key that has changed, and afterwards checks what it has seen."""

    def __init__(self, selectors: Sequence[Selector]) -> None:
        self._selectors = [replace(one, namespace=one.namespace or "default") for one in selectors]
        self._unused = list(self._selectors)
        self._elsewhere: dict[str, str] = {}
        self._groups: defaultdict[str, dict[str, str]] = defaultdict(dict)
        self._gone: dict[bytes | str, str] = {}
        self._needed: dict[bytes | str, str] = {}
        self._taken: dict[str, str] = {}
        self._claimed: dict[str, str] = {}
        self._allocated: set[str] = set()

    def narrow(self, pair: Pair) -> Pair | None:
        """As much of it as is selected."""
        if pair.key.startswith(IP_ADDRESSES):
            return self._narrow_address(pair)
        key, before, after = pair
        if not self._selects(pair.either):
            if before and not (after and pair.is_same_object and not after.is_deleting):
                self._gone[before.metadata.uid] = before.name
                if not after or after.is_deleting:
                    self._gone[key] = before.name
            self._taken |= dict.fromkeys(_addresses_of(after), pair.either.title)
            return None
        if before:
            self._needed |= dict.fromkeys(_foundations_of(before), before.title)
            claimed = _addresses_of(before) - _addresses_of(after)
            self._claimed |= dict.fromkeys(claimed, before.title)
        return pair

    def _narrow_address(self, pair: Pair) -> Pair | None:
        before, after = (
            side
            if side and any(selects(one, service_of(side)) for one in self._selectors)
            else None
            for side in pair[1:]
        )
        if before:
            self._allocated.add(f"the address {before.metadata.name}")
        return Pair(pair.key, before, pair.after) if before or after else None

    def _selects(self, stored: StoredObject) -> bool:
        matching = [one for one in self._selectors if selects(one, stored)]
        self._unused = [one for one in self._unused if one not in matching]
        for one in matching:
            if is_type(one.type, stored.kind):
                self._groups[str(one)][stored.kind.group] = stored.name
        for one in self._unused:
            if selects(replace(one, namespace=""), stored):
                self._elsewhere[str(one)] = stored.metadata.namespace
        return bool(matching)

    def check(self) -> None:
        for one in self._unused:
            if namespace := self._elsewhere.get(str(one)):
                raise BadInput(
                    f"{one} has changed in namespace {namespace}, but not in {one.namespace}. "
                    f"Add -n {namespace} if you mean that."
                )
            raise BadInput(f"{one} has not changed since then. `hangar history` shows what has.")
        for typed, names in self._groups.items():
            if len(names) > 1:
                raise BadInput(f"{typed} is ambiguous. Write {' or '.join(names.values())}.")
        for foundation, title in self._needed.items():
            if gone := self._gone.get(foundation):
                raise BadInput(f"{title} needs {gone}, which is deleted too. Add --only {gone}.")
        for address, title in self._claimed.items():
            if holder := self._taken.get(address):
                raise BadInput(
                    f"{title} had {address}, which {holder} has now. Delete that first."
                )

    @property
    def needs_allocators_repaired(self) -> bool:
        """A bitmap of all Services has those addresses. An API server mends it when it starts."""
        return bool(self._claimed.keys() - self._allocated)
