"""What one API server has, read once and as far as it is allowed."""

import itertools
import time

from hangar._kube.blocking import BlockingClient
from hangar._kube.objects import CRD, SECRET, Kind, Object, dig, key_of
from hangar._kube.verbs import ApiError, Unreachable

MAX_OBJECTS = 2000
"""Of one kind."""
MAX_CUSTOM_KINDS = 100


class Survey:
    def __init__(self, client: BlockingClient, deadline: float, namespace: str = "") -> None:
        """`namespace` is what is left to a user who may not list across namespaces."""
        self.client = client
        self.deadline = deadline
        self.gaps: dict[str, None] = {}
        """What could not be read, and why."""
        self.lists: dict[tuple[Kind, str], list[Object]] = {}
        self._namespace = namespace

    def all(self, kind: Kind, namespace: str = "") -> list[Object]:
        if namespace and (kind, "") in self.lists:
            return [r for r in self.lists[kind, ""] if dig(r, "metadata.namespace") == namespace]
        if (kind, namespace) not in self.lists:
            self.lists[kind, namespace] = self._list(kind, namespace)
        return self.lists[kind, namespace]

    def _list(self, kind: Kind, namespace: str) -> list[Object]:
        if time.monotonic() > self.deadline:
            self.gaps["Time ran out before everything was read."] = None
            return []
        # Every Secret, as their values are what is removed from the rest.
        most = None if kind == SECRET else MAX_OBJECTS
        try:
            found = list(itertools.islice(self.client.items(kind, namespace), most))
        except (ApiError, Unreachable) as error:
            code = error.code if isinstance(error, ApiError) else None
            if code == 403 and kind.namespaced and self._namespace and not namespace:
                return self._list(kind, self._namespace)
            if code != 404:
                self.gaps[f"Could not list {kind.plural}: {error}"] = None
            return []
        if len(found) == most:
            self.gaps[f"Only the first {most} {kind.plural} were read."] = None
        return found

    def get(self, kind: Kind, key: str) -> Object | None:
        """Empty if it does not exist, and nothing if that cannot be known."""
        if found := [r for r in self.lists.get((kind, ""), []) if key_of(r) == key]:
            return found[0]
        try:
            return self.client.get(kind, key) if time.monotonic() < self.deadline else None
        except (ApiError, Unreachable):
            return None

    def awaits_status(self, resource: Object) -> bool:
        """Whether its kind has one, and nobody has written it."""
        group = resource["apiVersion"].rpartition("/")[0]
        return not resource.get("status") and any(
            (spec["group"], spec["names"]["kind"]) == (group, resource["kind"])
            and any("status" in version.get("subresources", {}) for version in spec["versions"])
            for spec in (crd["spec"] for crd in self.lists.get((CRD, ""), []))
        )

    def custom_kinds(self) -> list[Kind]:
        kinds = [
            Kind(
                f"{spec['group']}/{version['name']}",
                spec["names"]["kind"],
                spec["names"]["plural"],
                spec["scope"] == "Namespaced",
            )
            for spec in (crd["spec"] for crd in self.all(CRD))
            for version in spec["versions"]
            if version["storage"]
        ]
        if len(kinds) > MAX_CUSTOM_KINDS:
            self.gaps[f"Only the first {MAX_CUSTOM_KINDS} custom kinds were read."] = None
        return kinds[:MAX_CUSTOM_KINDS]
