"""Applying manifests to the hub, and waiting until Hangar has carried them out."""

from collections.abc import Sequence

from hangar._api.tenant import Tenant
from hangar._binaries import catalog, defaults
from hangar._client import nodes, simulation, waiting
from hangar._client.applying import Applier, Item
from hangar._client.kinds import MODELS
from hangar._client.session import Session
from hangar._features.backup.resource import Restore
from hangar._features.etcd.resource.cluster import EtcdCluster
from hangar._features.nodes.resource import NodeSet
from hangar._features.pool.resource import Pool
from hangar._kube.manifest_files import Document
from hangar._kube.model import CustomResource
from hangar._kube.objects import Object, annotations_of, dig, key_of
from hangar._support.errors import HangarError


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
        session, tenants = self._session, self.of_kind(Tenant.KIND.name)
        if session.external_hub:
            return
        default = defaults.kubernetes(session.cache)
        pools = [p for p in self.of_kind(Pool.KIND.name) if not dig(p, "spec.source")]
        versions = {dig(t, "spec.kubernetes.version") for t in tenants} - {None}
        versions |= {str(dig(p, "spec.template.spec.kubernetes.version", default)) for p in pools}
        session.prepare(*(catalog.parse_version(v, catalog.KUBERNETES) for v in versions))
        clusters = self.of_kind(EtcdCluster.KIND.name)
        session.fetch({("etcd", v) for c in clusters if (v := dig(c, "spec.version"))})
        running = [t for t in tenants if dig(t, "spec.controlPlane.deployment.replicas") != 0]
        if any(dig(tenant, "spec.addons.konnectivity") is not None for tenant in running):
            session.fetch([("konnectivity-server", catalog.KONNECTIVITY.default_version)])
        for tenant in running:
            simulation.prepare(session, annotations_of(tenant))
        for pool in self.of_kind(Pool.KIND.name):
            simulation.prepare(session, annotations_of(dig(pool, "spec.template", {})))
            if dig(pool, "spec.nodes"):
                session.prepare_nodes(dig(pool, "spec.template.spec.kubernetes.version", default))
        applied = {key_of(tenant): dig(tenant, "spec.kubernetes.version") for tenant in tenants}
        for node_set in self.of_kind(NodeSet.KIND.name):
            session.prepare_nodes(applied.get(key_of(node_set)) or "")
            nodes.fetch_addons(session, node_set.get("spec", {}))

    def wait(self) -> None:
        failures: list[HangarError] = []
        # A new tenant may be waiting for its Restore.
        for item in sorted(self.items, key=lambda item: item.kind != Restore.KIND):
            if item.kind in MODELS:
                try:
                    stopped = not self._await(item).is_ready
                    self._session.say(f"{item} is {'stopped' if stopped else 'ready'}.")
                except HangarError as error:
                    failures.append(error)
        if failures:
            raise type(failures[0])("\n".join(map(str, failures)))

    def _await(self, item: Item) -> CustomResource:
        if item.kind != NodeSet.KIND:
            return waiting.until_settled(self._session, MODELS[item.kind], item.key)
        if not self._session.hub.get(Tenant.KIND, item.key):
            raise HangarError(f"{item} has no TenantControlPlane of that name. Apply one.")
        return waiting.until_settled(self._session, Tenant, item.key)
