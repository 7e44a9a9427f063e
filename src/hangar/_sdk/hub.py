"""Hub: where tenants come from."""

import os
import threading
import warnings
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Self

from hangar._api import names
from hangar._api import tenant as api
from hangar._client import creation, waiting
from hangar._client.blueprint import Blueprint, controllers_flag
from hangar._client.diagnosis.examination import Examination
from hangar._client.session import Session
from hangar._client.stacks import Stack
from hangar._client.temporary import closing, tenants
from hangar._client.temporary.layout import new_directory
from hangar._client.temporary.workspace import Workspace
from hangar._features.nodes.resource import MAX_NODES
from hangar._kube.objects import Object
from hangar._sdk.cluster import Cluster, Manifest, documents_in
from hangar._sdk.tenant import Tenant
from hangar._support.errors import BadInput
from hangar._support.home import Home

Listed = str | Iterable[str] | Mapping[str, object] | None


def _as_text(value: object) -> str | None:
    if isinstance(value, Mapping):
        return ",".join(f"{name}={item}" for name, item in value.items())
    if isinstance(value, Iterable) and not isinstance(value, str):
        return ",".join(map(str, value))
    return None if value is None else str(value)


def settings(
    kubernetes_version: str | None,
    nodes: int | None,
    controllers: Iterable[str] | None,
    **simulated: object,
) -> Object:
    """As the command line's options would give them."""
    if not isinstance(kubernetes_version, str | None):
        raise BadInput(f"kubernetes_version is {kubernetes_version!r}. Write it as text.")
    if nodes is not None and nodes not in range(MAX_NODES + 1):
        raise BadInput(f"nodes is {nodes!r}. Ask for 0 to {MAX_NODES}.")
    chosen = [controllers] if isinstance(controllers, str) else controllers
    flag = None if chosen is None else controllers_flag(chosen)
    given = {"kubernetes_version": kubernetes_version, "nodes": nodes, "controllers": flag}
    return given | {name: _as_text(value) for name, value in simulated.items()}


class Hub(Cluster):
    """The API that holds Hangar's resources.

    By default it is the command line's: the cluster in HANGAR_HUB, or else the embedded hub in
    HANGAR_HOME, which is started if need be. Closing it deletes its temporary tenants.
    """

    _is_hub = True
    _is_lent = False
    """By the plugin, which closes it when all workers are done."""

    def __init__(
        self,
        kubeconfig: str | os.PathLike[str] | None = None,
        *,
        context: str | None = None,
        home: str | os.PathLike[str] | None = None,
        timeout: float = 300,
    ) -> None:
        if kubeconfig and home:
            raise BadInput("A Hub takes a kubeconfig or a home, not both. Leave one out.")
        external = kubeconfig or (not home and os.environ.get("HANGAR_HUB"))
        self._open(
            Session(
                Path(external).absolute() if external else None,
                timeout,
                quiet=True,
                home=Home(Path(home).resolve()) if home else None,
                context=context or (None if home else os.environ.get("HANGAR_HUB_CONTEXT")),
            )
        )

    @classmethod
    def temporary(cls, *, timeout: float = 300) -> Self:
        """A private hub, which is erased when it is closed or this process ends, however."""
        workspace = Workspace(new_directory()).open(os.getpid())
        try:
            return cls._in(Session(None, timeout, quiet=True, home=workspace.home), workspace)
        except BaseException:
            closing.close(workspace)
            raise

    @classmethod
    def _in(cls, session: Session, workspace: Workspace) -> Self:
        (hub := cls.__new__(cls))._open(session, workspace)
        return hub

    def _open(self, session: Session, workspace: Workspace | None = None) -> None:
        self._opened = workspace
        self._opening = threading.Lock()
        session.check_context()
        session.prepare()
        self._set_up(session, session.hub_access)
        self._client = session.hub
        # So that `hangar` commands reach this hub.
        self._more_env = session.environment

    @property
    def kubeconfig(self) -> Path:
        """A file with the hub's context alone. A cluster's lasts until the Hub is closed."""
        if not self._session.external_hub:
            return self._session.hub_kubeconfig
        return self._workspace().hub_kubeconfig(self._session)

    def _workspace(self) -> Workspace:
        with self._opening:
            self._opened = self._opened or Workspace(new_directory()).open(os.getpid())
            return self._opened

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Delete the temporary tenants and the kubeconfig files. A temporary hub is erased."""
        for problem in closing.close(self._opened) if self._opened and not self._is_lent else ():
            warnings.warn(problem, stacklevel=2)

    def _fresh_session(self, timeout: float | None) -> Session:
        if self._opened:
            self._opened.check_open()
        return self._session.renewed(timeout)

    def _tenant(self, resource: api.Tenant, *, temporary: bool = False) -> Tenant:
        return Tenant(self._session, self._workspace, resource, temporary)

    def create(
        self,
        name: str | None = None,
        *,
        kubernetes_version: str | None = None,
        nodes: int | None = None,
        controllers: Iterable[str] | None = None,
        simulated_nodes: int | None = None,
        simulated_resources: Listed = None,
        simulated_labels: Listed = None,
        simulated_zones: Listed = None,
        simulated_taints: Listed = None,
        record_requests: bool | None = None,
        datastore: str | None = None,
        fresh: bool = False,
        timeout: float | None = None,
    ) -> Tenant:
        """As `hangar create`: a tenant that is Ready, or the one of that name, resumed.

        Without a name it is temporary: it is deleted when the Hub is closed or this process ends.
        """
        session = self._fresh_session(timeout)
        given = settings(
            kubernetes_version,
            nodes,
            controllers,
            simulated_nodes=simulated_nodes,
            simulated_resources=simulated_resources,
            simulated_labels=simulated_labels,
            simulated_zones=simulated_zones,
            simulated_taints=simulated_taints,
        ) | {"datastore": datastore, "record_requests": record_requests}
        if name is None:
            key = tenants.new_key(session)
            return self._tenant(
                tenants.created(session, self._workspace(), key, given), temporary=True
            )
        creation.submit(session, key := names.tenant_key(name), Blueprint(given), fresh=fresh)
        return self._tenant(waiting.until_settled(session, api.Tenant, key))

    def claim(self, pool: str, *, timeout: float | None = None) -> Tenant:
        """Take a temporary tenant out of the Pool `name` or `namespace/name`."""
        session = self._fresh_session(timeout)
        return self._tenant(
            tenants.claimed(session, self._workspace(), names.tenant_key(pool)), temporary=True
        )

    def tenant(self, name: str) -> Tenant:
        """One that exists, as it is."""
        return self._tenant(self._session.tenant(names.tenant_key(name)))

    def tenants(self) -> list[str]:
        """The names of all."""
        return [tenant.short_name for tenant in self._fresh_session(None).tenants()]

    def apply(
        self, *manifests: Manifest, namespace: str | None = None, timeout: float | None = None
    ) -> list[dict[str, Any]]:
        """As `hangar apply`: it also waits until Hangar's resources among them are Ready."""
        session = self._fresh_session(timeout)
        stack = Stack(session, documents_in(session, manifests), namespace or self._namespace)
        stack.fetch_programs()
        stack.applier.await_crds([stack.applier.apply(item) for item in stack.items])
        stack.wait()
        return [self._client.get(item.kind, item.key) for item in stack.items]

    def _examine(self, examination: Examination) -> None:
        examination.hub(self._session)
