"""Keeping entries' objects inside one tenant.

A ConfigMap there lists what each entry has put in, so the list goes along into backups and clones.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

import msgspec

from hangar._api import names
from hangar._features.catalog import plan
from hangar._features.catalog.plan import Entry
from hangar._features.catalog.resource import CATALOG_LABEL
from hangar._kube import discovery, objects, readiness
from hangar._kube.client import Client
from hangar._kube.models import ConfigMap, CustomResourceDefinition
from hangar._kube.objects import (
    CONFIG_MAP,
    CRD,
    NAMESPACE,
    Kind,
    Object,
    dig,
    includes,
    key_of,
    labels_of,
)
from hangar._kube.verbs import ApiError, Request
from hangar._support.errors import Stalled, Waiting

_INVENTORY_LABEL = f"{names.HANGAR}/catalog-inventory"
_FIELD_MANAGER = "hangar-catalog"
_ONLY_METADATA = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json"


class Place(NamedTuple):
    kind: Kind
    key: str

    @property
    def identity(self) -> tuple[str, str, str]:
        """The same in every version of its API."""
        return self.kind.api_version.rpartition("/")[0], self.kind.name, self.key

    def __str__(self) -> str:
        return f"{self.kind.name} {self.key}"


class Inventory(msgspec.Struct):
    places: list[Place] = []
    depends_on: list[str] = []


Versions = dict[Place, tuple[str, str]]
"""For each object: the entry's revision, and the resourceVersion that applying that gave."""


def _inventory_key(entry: str) -> str:
    return f"kube-system/hangar-catalog.{entry}"


class Projector:
    def __init__(self, client: Client, versions: Versions) -> None:
        self._client = client
        self._versions = versions
        self._served: dict[str, dict[str, Kind]] = {}
        self.inventories: dict[str, Inventory] = {}

    async def read_inventories(self) -> None:
        selector = f"{_INVENTORY_LABEL}=v1"
        for found in await self._client.read_all(ConfigMap, "kube-system", labelSelector=selector):
            if found.key == _inventory_key(name := found.name.partition(".")[2]):
                try:
                    stored = found.data.get("inventory", "")
                    self.inventories[name] = msgspec.json.decode(stored, type=Inventory)
                except msgspec.DecodeError:  # The tenant's administrator has been at it.
                    self.inventories[name] = Inventory()

    async def _store(self, name: str, inventory: Inventory) -> None:
        if self.inventories.get(name) != inventory:
            labels = {_INVENTORY_LABEL: "v1", plan.READ_ONLY_LABEL: "true"}
            data = {"inventory": msgspec.json.encode(inventory).decode()}
            stored = CONFIG_MAP.new(_inventory_key(name), {"labels": labels}, data=data)
            await self._client.apply(CONFIG_MAP, stored, manager=_FIELD_MANAGER)
            self.inventories[name] = inventory

    async def _kind(self, api_version: str, name: str) -> Kind | None:
        if api_version not in self._served and (request := discovery.listing_request(api_version)):
            listing = await self._client.send(request)
            self._served[api_version] = discovery.kinds_listed(api_version, listing)
        return self._served.get(api_version, {}).get(name)

    async def _place(self, resource: Object, crds: Sequence[Object]) -> Place:
        version, name, metadata = resource["apiVersion"], resource["kind"], resource["metadata"]
        if not (kind := await self._kind(version, name)):
            group = version.rpartition("/")[0]
            if any(
                (dig(c, "spec.group"), dig(c, "spec.names.kind")) == (group, name) for c in crds
            ):
                raise Waiting("Projecting", f"Waiting for the kind {name}.", retry_after=0.1)
            raise Stalled("UnknownKind", f"The tenant has no kind {name} in {version}.")
        within = f"{metadata.get('namespace') or 'default'}/" if kind.namespaced else ""
        return Place(kind, within + metadata["name"])

    async def _metadata(self, place: Place) -> Object:
        path = place.kind.path(place.key)
        return await self._client.send(
            Request("GET", path, missing_ok=True, accept=_ONLY_METADATA)
        )

    async def project(self, entry: Entry, crds_of_others: Sequence[Object]) -> None:
        """Raises Stalled for what this tenant will not take."""
        crds = [resource for resource in entry.objects if resource["kind"] == CRD.name]
        known = self.inventories.get(entry.name, Inventory()).places
        needs = entry.spec.depends_on
        kept: list[Place] = []
        # Its other objects may be of its own kinds.
        for batch in (
            crds,
            [resource for resource in entry.objects if resource["kind"] != CRD.name],
        ):
            due = []
            for resource in batch:
                place = await self._place(resource, [*crds, *crds_of_others])
                current = await self._metadata(place)
                if self._is_ours(entry, place, current, known):
                    kept.append(place)
                    version = dig(current, "metadata.resourceVersion")
                    if self._versions.get(place) != (entry.revision, version):
                        due.append((place, resource))
            # Noted first, so that nothing is forgotten after a kill.
            listed = [*dict.fromkeys([*known, *kept])]
            await self._store(entry.name, Inventory(listed, needs))
            for place, resource in due:
                await self._apply(entry, place, resource)
            if batch is crds:
                await self._await_established([place for place, _ in due])
        identities = {place.identity for place in kept}
        await self._prune(
            entry.name,
            [p for p in known if p.identity not in identities],
            entry.spec.delete_user_data,
        )
        await self._store(entry.name, Inventory(kept, needs))

    @staticmethod
    def _is_ours(entry: Entry, place: Place, current: Object, known: Sequence[Place]) -> bool:
        holder = labels_of(current).get(CATALOG_LABEL)
        if not current or holder == entry.name or (not holder and place in known):
            return True
        if place.kind == NAMESPACE:
            return False
        whose = f"CatalogEntry {holder}'s" if holder else "the tenant's own"
        raise Stalled(
            "Conflict",
            f"{place} exists, and is {whose}. Delete it, or hand it over with the label "
            f"{CATALOG_LABEL}={entry.name}.",
        )

    async def _apply(self, entry: Entry, place: Place, resource: Object) -> None:
        namespace = place.key.rpartition("/")[0]
        metadata = {f: v for f, v in resource["metadata"].items() if f != "namespace"}
        metadata |= {"namespace": namespace} if namespace else {}
        try:
            applied = await self._client.apply(
                place.kind, resource | {"metadata": metadata}, manager=_FIELD_MANAGER
            )
        except ApiError as error:
            # A pod is forbidden until its ServiceAccount is there, which may take a moment.
            if error.code in (409, 429, 503, 504) or (error.code, place.kind) == (
                403,
                objects.POD,
            ):
                raise
            # The value may be a Secret's, and this goes into the status.
            cause = re.sub(r", got .*", "", error.causes)[:500]
            raise Stalled("Refused", f"{place} is refused: {cause}.") from error
        self._versions[place] = entry.revision, applied["metadata"]["resourceVersion"]

    async def _await_established(self, crds: Sequence[Place]) -> None:
        for place in crds:
            applied = self._versions.pop(place)  # So that the next reconcile looks again.
            crd = await self._client.get(CRD, place.key)
            if failure := crd and readiness.failure(crd):
                raise Stalled("Refused", f"{place} is not served: {failure}.")
            if not (crd and readiness.state(crd).met):
                raise Waiting(
                    "Projecting", f"Waiting for {place} to be established.", retry_after=0.1
                )
            self._versions[place] = applied

    async def _holds_users_data(self, place: Place) -> bool:
        if place.identity[:2] != ("apiextensions.k8s.io", CRD.name):
            return place.kind in (NAMESPACE, objects.VOLUME, objects.VOLUME_CLAIM)
        crd = await self._client.read(CustomResourceDefinition, place.key)
        # Any other version may need a webhook that has just been deleted.
        if not (crd and (stored := [one.name for one in crd.spec.versions if one.storage])):
            return True
        kind = Kind(f"{crd.spec.group}/{stored[0]}", "", crd.spec.names.plural)
        try:
            return bool((await self._client.list(kind, limit=1))["items"])
        except ApiError:
            return True

    async def _prune(self, name: str, places: Sequence[Place], delete_user_data: bool) -> None:
        for place in reversed(places):
            self._versions.pop(place, None)
            if not discovery.listing_request(place.kind.api_version):
                continue
            # By its label too: the list is in the tenant's hands.
            if labels_of(current := await self._metadata(place)).get(CATALOG_LABEL) != name:
                continue
            if delete_user_data or not await self._holds_users_data(place):
                uid = current["metadata"]["uid"]
                await self._client.delete(
                    place.kind, place.key, uid, propagationPolicy="Background"
                )
            elif plan.READ_ONLY_LABEL in labels_of(current):
                released = {"metadata": {"labels": {plan.READ_ONLY_LABEL: None}}}
                await self._client.patch(place.kind, place.key, released)

    async def restrict(self, name: str, entry: Entry | None) -> None:
        """Take away the rights that its provider no longer claims, whatever else is amiss."""
        account = plan.account_of(name)
        role = account.partition("/")[2]
        for place in (
            Place(objects.CLUSTER_ROLE_BINDING, role),
            Place(objects.CLUSTER_ROLE, role),
            Place(objects.SERVICE_ACCOUNT, account),
        ):
            if labels_of(current := await self._metadata(place)).get(CATALOG_LABEL) != name:
                continue
            claimed = (
                r
                for r in (entry.objects if entry else ())
                if (r["kind"], key_of(r)) == (place.kind.name, place.key)
            )
            wanted = next(claimed, {})
            # An earlier entry of this name had it, and somebody may still have its token.
            uids = {objects.annotations_of(one).get(plan.ENTRY_UID) for one in (wanted, current)}
            if not (entry and wanted) or len(uids) > 1:
                await self._client.delete(place.kind, place.key, current["metadata"]["uid"])
            elif self._versions.get(place) != (
                entry.revision,
                current["metadata"]["resourceVersion"],
            ):
                await self._apply(entry, place, wanted)

    async def withdraw(self, name: str, delete_user_data: bool) -> None:
        await self.restrict(name, None)
        await self._prune(name, self.inventories.get(name, Inventory()).places, delete_user_data)
        await self._client.delete(CONFIG_MAP, _inventory_key(name))

    async def guard(self, wanted: bool) -> None:
        """The policy that makes objects read-only."""
        for kind, resource in plan.read_only_policy():
            current = await self._client.get(kind, key_of(resource))
            if wanted and not includes(current, resource):
                await self._client.apply(kind, resource, manager=_FIELD_MANAGER)
            elif current and not wanted:
                await self._client.delete(kind, key_of(resource))
