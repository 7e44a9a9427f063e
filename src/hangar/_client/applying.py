"""Applying users' manifests to any server, in an order that works."""

import re
import time
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from hangar._api import names
from hangar._client.kinds import MODELS
from hangar._features.catalog.resource import CatalogEntry
from hangar._features.encryption.resource import Encryption
from hangar._kube import discovery, merge, order, readiness
from hangar._kube.blocking import BlockingClient
from hangar._kube.manifest_files import Document
from hangar._kube.objects import CRD, NAMESPACE, Kind, Object, dig, key_of
from hangar._kube.verbs import ApiError
from hangar._support.errors import BadInput, HangarError, TimedOut

_ACCOUNT_SECONDS = 10


class Item(NamedTuple):
    source: str
    kind: Kind
    resource: Object
    is_served: bool = True

    @property
    def key(self) -> str:
        return key_of(self.resource)

    @property
    def order(self) -> tuple[int, int]:
        """What others refer to comes first."""
        if self.kind in MODELS:
            return 1, list(MODELS).index(self.kind)
        return order.rank(self.kind.name), 0

    def __str__(self) -> str:
        return f"{self.kind.name} {names.short(self.key)}"


def _defined_by(crds: Iterable[Object], version: str, name: str) -> tuple[Kind, str] | None:
    """The kind, and the name of its CRD."""
    for crd in crds:
        listed = dig(crd, "spec.versions")
        served = (
            [dig(v, "name") for v in listed if dig(v, "served")] if type(listed) is list else []
        )
        versions = [f"{dig(crd, 'spec.group')}/{one}" for one in served]
        if version in versions and dig(crd, "spec.names.kind") == name:
            plural, scope = str(dig(crd, "spec.names.plural")), dig(crd, "spec.scope")
            return Kind(version, name, plural, scope == "Namespaced"), crd["metadata"]["name"]
    return None


class Applier:
    def __init__(self, client: BlockingClient, deadline: Callable[[], float], place: str) -> None:
        """`place` names the server in errors."""
        self._client = client
        self._deadline = deadline
        self._place = place
        self._crds: dict[Kind, str] = {}

    def identify(self, documents: Sequence[Document], namespace: str = "default") -> list[Item]:
        crds = [resource for _, resource in documents if resource["kind"] == CRD.name]
        served: dict[str, dict[str, Kind]] = {}
        items = []
        for source, resource in documents:
            version, name = resource["apiVersion"], resource["kind"]
            if version not in served:
                served[version] = discovery.kinds_in(self._client, version)
            kind = served[version].get(name)
            defined = _defined_by(crds, version, name)
            if not (kind or defined):  # Its CRD may have been applied a moment ago.
                defined = _defined_by(self._client.items(CRD), version, name)
            if defined:
                kind, self._crds[defined[0]] = defined
            if not kind:
                raise BadInput(
                    f"{source}: {self._place} has no kind {name} in {version}. Check the spelling."
                )
            metadata = {f: value for f, value in resource["metadata"].items() if f != "namespace"}
            if kind.namespaced:
                metadata["namespace"] = resource["metadata"].get("namespace") or namespace
            items.append(Item(source, kind, resource | {"metadata": metadata}, not defined))
        return sorted(items, key=lambda item: item.order)

    def check(self, items: Sequence[Item]) -> None:
        """As far as a dry run can, which is not for an object whose CRD comes with it."""
        namespaces = {item.key for item in items if item.kind == NAMESPACE}
        new = {name for name in namespaces if not self._client.get(NAMESPACE, name)}
        for item in items:
            resource = item.resource
            if moved := resource["metadata"].get("namespace") in new:
                resource = resource | {"metadata": resource["metadata"] | {"namespace": "default"}}
            # A moved one would be judged as a change to another of its name.
            if item.is_served and not (moved and self._client.get(item.kind, key_of(resource))):
                try:
                    self._send(item.kind, resource, dry_run=True)
                except ApiError as error:
                    # What admission misses may be among the rest.
                    if not (error.code == 403 and re.search("not found|was found", str(error))):
                        raise _refusal(item, error, "Nothing was applied; correct it.") from error

    def apply_all(self, documents: Sequence[Document], namespace: str) -> list[Object]:
        applied = [self.apply(item) for item in self.identify(documents, namespace)]
        self.await_crds(applied)
        return applied

    def make_namespaces(self, documents: Sequence[Document], default: str) -> None:
        """A part of a project, such as config/rbac, often lacks its Namespace."""
        items = self.identify(documents, default)
        for name in sorted({item.key.rpartition("/")[0] for item in items} - {"", "default"}):
            if not self._client.get(NAMESPACE, name):
                self.apply(Item(f"The namespace {name}", NAMESPACE, NAMESPACE.new(name)))

    def apply(self, item: Item) -> Object:
        if item.kind in self._crds:
            self._await_kind(item.kind, self._crds.pop(item.kind))
        began = time.monotonic()
        while True:
            try:
                return self._send(item.kind, item.resource, dry_run=False)
            except ApiError as error:
                # A new namespace gets its ServiceAccount a moment later.
                lacks_account = re.search(r'serviceaccount "[^"]+" not found', str(error))
                if not lacks_account or time.monotonic() - began > _ACCOUNT_SECONDS:
                    raise _refusal(item, error, "Correct it, and apply again.") from error
                time.sleep(0.05)

    def await_crds(self, applied: Iterable[Object]) -> None:
        """So that whoever comes next finds their kinds."""
        for crd in applied:
            for version in crd["spec"]["versions"] if crd["kind"] == CRD.name else []:
                api_version = f"{crd['spec']['group']}/{version['name']}"
                if defined := _defined_by([crd], api_version, crd["spec"]["names"]["kind"]):
                    self._await_kind(*defined)

    def _await_kind(self, kind: Kind, crd_name: str) -> None:
        while True:
            crd = self._client.get(CRD, crd_name)
            if failure := crd and readiness.failure(crd):
                raise HangarError(f"The CRD {crd_name} is not served: {failure}. Correct it.")
            established = crd and readiness.state(crd).met
            if established and kind.name in discovery.kinds_in(self._client, kind.api_version):
                return
            if time.monotonic() > self._deadline():
                raise TimedOut(
                    f"The CRD {crd_name} is not served yet. Wait longer, or see its status."
                )
            time.sleep(0.02)

    def _send(self, kind: Kind, resource: Object, *, dry_run: bool) -> Object:
        if kind in MODELS:
            current, manifests = (
                self._client.get(kind, key_of(resource)),
                dig(resource, "spec.manifests", ""),
            )
            if kind == CatalogEntry.KIND:  # They would not fit in the last applied manifest.
                resource = merge.patch_for(current, merge.without(resource, ["spec.manifests"]))
                resource = merge.merged(resource, {"spec": {"manifests": manifests}})
            else:
                resource = merge.patch_for(current, resource)
            if kind == Encryption.KIND and (chosen := dig(resource, "spec.provider")):
                # It takes the place of one that a command has set.
                provider = dict.fromkeys(dig(current, "spec.provider", {})) | chosen
                resource = resource | {"spec": resource["spec"] | {"provider": provider}}
            if current:
                return self._client.patch(kind, key_of(current), resource, dry_run=dry_run)
        return self._client.apply(kind, resource, dry_run=dry_run)


def _refusal(item: Item, error: ApiError, advice: str) -> HangarError:
    cause = re.sub(r"^failed to create typed patch object \(.*?\): ", "", error.causes)
    # The value comes in Go's notation, and may be a Secret's.
    cause = re.sub(r", got .*", "", cause).replace("expected string", "expected text in quotes")
    cause = re.sub(r'^patch: ".*": (?=strict decoding)', "", cause, flags=re.DOTALL)
    if error.is_refusal or error.code == 404:
        return BadInput(f"{item.source}: {item} is refused: {cause}. {advice}")
    return HangarError(f"{item.source}: {item} was not applied: {cause}.")
