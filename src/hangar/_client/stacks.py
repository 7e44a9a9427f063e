"""Applying manifests to the hub, and waiting until Hangar has carried them out."""

from collections.abc import Sequence

from hangar._api import names
from hangar._client import waiting
from hangar._client.applying import HANGARS, Applier, Item
from hangar._client.session import Session
from hangar._kube.manifest_files import Document
from hangar._kube.objects import Object, dig, is_true, key_of
from hangar._support.errors import HangarError
from hangar._toolbox import catalog


class Stack:
    def __init__(
        self, session: Session, documents: Sequence[Document], namespace: str = "default"
    ) -> None:
        """Has the hub check them."""
        if not session.external_hub:  # There, the files may be what installs Hangar.
            session.prepare()
        self._session = session
        self.applier = Applier(session.hub, lambda: session.deadline, "the hub")
        self.items = self.applier.identify(documents, namespace)
        self.applier.check(self.items)

    def of_kind(self, name: str) -> list[Object]:
        return [item.resource for item in self.items if item.kind.name == name]

    def fetch_programs(self) -> None:
        session, tenants = self._session, self.of_kind(names.TENANT.name)
        if session.external_hub:
            return
        default = catalog.KUBERNETES.default_version
        pools = [p for p in self.of_kind(names.POOL.name) if not dig(p, "spec.source")]
        versions = {dig(t, "spec.kubernetes.version") for t in tenants} - {None}
        versions |= {str(dig(p, "spec.template.spec.kubernetes.version", default)) for p in pools}
        session.prepare(*(catalog.parse_version(v, catalog.KUBERNETES) for v in versions))
        clusters = self.of_kind(names.ETCD_CLUSTER.name)
        session.fetch({("etcd", v) for c in clusters if (v := dig(c, "spec.version"))})
        running = filter(waiting.wanted_replicas, tenants)
        if any(dig(tenant, "spec.addons.konnectivity") is not None for tenant in running):
            session.fetch([("konnectivity-server", catalog.KONNECTIVITY.default_version)])
        applied = {key_of(tenant): tenant for tenant in tenants if "spec" in tenant}
        for node_set in self.of_kind(names.NODE_SET.name):
            session.prepare_nodes(applied.get(key_of(node_set)))

    def wait(self) -> None:
        failures: list[HangarError] = []
        # A new tenant may be waiting for its Restore.
        for item in sorted(self.items, key=lambda item: item.kind != names.RESTORE):
            if item.kind in HANGARS:
                try:
                    stopped = not is_true(self._await(item), names.READY)
                    self._session.say(f"{item} is {'stopped' if stopped else 'ready'}.")
                except HangarError as error:
                    failures.append(error)
        if failures:
            raise type(failures[0])("\n".join(map(str, failures)))

    def _await(self, item: Item) -> Object:
        if item.kind != names.NODE_SET:
            return waiting.until_settled(self._session, item.kind, item.key)
        if not self._session.hub.get(names.TENANT, item.key):
            raise HangarError(f"{item} has no TenantControlPlane of that name. Apply one.")
        return waiting.until_settled(self._session, names.TENANT, item.key)
