"""What `hangar run` brings up."""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import NamedTuple

from hangar._api import names
from hangar._api.tenant import KEEP_DATA_ANNOTATION, Tenant
from hangar._client import creation, waiting
from hangar._client import tenants as lifecycle
from hangar._client.applying import Item
from hangar._client.blueprint import Blueprint
from hangar._client.kinds import MODELS
from hangar._client.session import Session
from hangar._client.stacks import Stack
from hangar._client.temporary import closing, tenants
from hangar._client.temporary.workspace import Workspace
from hangar._features.audit.resource import RECORDING
from hangar._features.pool.resource import TEMPORARY_LABEL
from hangar._kube.manifest_files import Document
from hangar._kube.merge import merged
from hangar._kube.objects import Object, annotations_of, dig, labels_of
from hangar._support.errors import BadInput


class RunOptions(NamedTuple):
    documents: Sequence[Document]
    settings: Object
    pool: str | None
    key: str | None
    """Of a tenant that lasts."""
    fresh: bool
    keep_running: bool
    needs_record: bool = False
    """Whether a tenant that exists must record requests too."""


def _recording(item: Item) -> Item:
    defaults = {"metadata": {"annotations": RECORDING}} if item.kind == Tenant.KIND else {}
    return item._replace(resource=merged(defaults, item.resource))


class Run(ExitStack):
    def __init__(self, session: Session, workspace: Workspace, asked: RunOptions) -> None:
        super().__init__()
        self.keys: list[str] = []
        """Of its tenants, as soon as they are known. The first is the one for the command."""
        self._session = session
        self._workspace = workspace
        self._asked = asked

    def bring_up(self) -> None:
        session, workspace, asked = self._session, self._workspace, self._asked
        if asked.documents:
            self._apply()
        if asked.pool:
            session.prepare()
            self.keys.insert(0, tenants.claimed(session, workspace, asked.pool).key)
        elif asked.key and asked.key not in self.keys:
            session.prepare(
                session.resolve("kube-apiserver", asked.settings["kubernetes_version"])
            )
            self._borrow(asked.key)
            is_new = asked.fresh or not session.hub.get(Tenant.KIND, asked.key)
            given = (
                tenants.recording(asked.settings)
                if is_new or asked.needs_record
                else asked.settings
            )
            creation.submit(session, asked.key, Blueprint(given), fresh=asked.fresh)
            waiting.until_settled(session, Tenant, asked.key)
        elif not asked.documents:
            is_alone = session.home == workspace.home
            self.keys.append(key := "default/run" if is_alone else tenants.new_key(session, "run"))
            tenants.created(session, workspace, key, asked.settings)
        self.keys.sort(key=lambda key: key != asked.key)

    def _borrow(self, key: str) -> None:
        if self._asked.fresh:
            closing.check_unused(self._session, key)
        self.keys.append(key)
        tenants.borrow(
            self._session, self._workspace, key, self, keep_running=self._asked.keep_running
        )

    def _apply(self) -> None:
        session, asked = self._session, self._asked
        stack = Stack(session, asked.documents)
        own = [item for item in stack.items if item.kind == Tenant.KIND]
        if asked.key and own and asked.key not in (item.key for item in own):
            raise BadInput(
                f"The files have no tenant {names.short(asked.key)}. For --name, choose from "
                f"{', '.join(names.short(item.key) for item in own)}."
            )
        stack.fetch_programs()
        for item in own:
            if asked.key:
                self._borrow(item.key)
                self._revive(item)
            else:
                self.keys.append(item.key)
        items = stack.items if asked.key else [self._temporary(item) for item in stack.items]
        items = [
            _recording(item) if asked.needs_record or not asked.key else item for item in items
        ]
        stack.applier.await_crds([stack.applier.apply(item) for item in items])
        for item in own if asked.needs_record else ():
            waiting.until_annotations_apply(session, session.tenant(item.key))
        stack.wait()

    def _revive(self, item: Item) -> None:
        session = self._session
        if not (tenant := session.hub.read(Tenant, item.key)):
            return
        if self._asked.fresh:
            lifecycle.remove(session, tenant, session.node_set(item.key), keep_context=True)
        elif dig(item.resource, "spec.controlPlane.deployment.replicas") is None:
            lifecycle.resume(session, tenant)  # Applying the file would leave it stopped.

    def _temporary(self, item: Item) -> Item:
        """What was there before is not ours to delete."""
        if item.kind == Tenant.KIND:
            self._check_holds_nothing(item)
        if current := self._session.hub.get(item.kind, item.key):
            if item.kind in MODELS and self._session.home != self._workspace.home:
                raise BadInput(
                    f"{item.source}: {item} exists in this hub, and would be changed for good. "
                    "Rename it, or leave it out of the files."
                )
            # It may be another run's.
            labels = {n: v for n, v in labels_of(current).items() if n == TEMPORARY_LABEL}
        else:
            labels = self._workspace.labels_for(
                self._session, item.kind, item.key.rpartition("/")[0]
            )
        return item._replace(resource=merged(item.resource, {"metadata": {"labels": labels}}))

    def _check_holds_nothing(self, item: Item) -> None:
        """It would take over what an earlier tenant has left, and erase that in the end."""
        if annotations_of(item.resource).get(KEEP_DATA_ANNOTATION, "false").lower() != "false":
            return
        if dig(item.resource, "spec.dataStoreSchema"):
            raise BadInput(
                f"{item.source}: a temporary tenant's schema is erased, and may hold kept "
                "data. Leave out dataStoreSchema, or use --name."
            )
        if self._session.node_set(item.key):
            raise BadInput(
                f"{item.source}: the NodeSet of {item} exists. Rename it, or use --name."
            )
