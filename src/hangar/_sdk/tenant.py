"""Tenant: a cluster that a hub hosts."""

import os
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Self

from hangar._api import names
from hangar._api import tenant as api
from hangar._client import contexts, history, images, reach, tenants, waiting
from hangar._client.audit_log import AuditLog
from hangar._client.session import Session
from hangar._client.temporary.workspace import Workspace
from hangar._sdk.cluster import Cluster
from hangar._supervisor.marker import OWNER_VARIABLE


class Tenant(Cluster):
    """A cluster that a Hub has given out. Leaving its `with` deletes it, if it is temporary."""

    def __init__(
        self,
        session: Session,
        workspace: Callable[[], Workspace],
        resource: api.Tenant,
        temporary: bool,
    ) -> None:
        self._key = resource.key
        self._uid = resource.uid
        self._workspace = workspace
        self._is_temporary = temporary
        self._tunnel = ExitStack()
        self._log = AuditLog(session, resource.key)
        self._connect(session, resource)

    def _connect(self, session: Session, resource: api.Tenant) -> None:
        self._tunnel.close()
        if not resource.is_stopped:
            access = self._tunnel.enter_context(reach.access(session, resource))
        else:
            access = session.admin_access(resource)
        self._set_up(session, access)
        self._kubectl_version = resource.version
        self._config = contexts.tenant_config(resource, access)
        self._saved: Path | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._is_temporary:
            self.delete(wait=False)

    def __repr__(self) -> str:
        return f"<Tenant {self.name}>"

    @property
    def name(self) -> str:
        """As the command line takes it."""
        return names.short(self._key)

    @property
    def kubeconfig(self) -> Path:
        """A file for kubectl or any client library. It lasts until the Hub is closed."""
        self._workspace().check_open()
        file_name = contexts.context_name(self._key)
        self._saved = self._saved or self._workspace().kubeconfig(file_name, self._config)
        return self._saved

    @property
    def env(self) -> dict[str, str]:
        """For a program that is to use this cluster, and to die if this process is killed."""
        return super().env | {OWNER_VARIABLE: self._workspace().token}

    def stop(self, *, timeout: float | None = None) -> None:
        """End its processes and nodes, and keep its data."""
        session = self._session.renewed(timeout)
        tenants.stop(session, session.tenant(self._key))
        waiting.until_stopped(session, self._key)

    def start(self, *, timeout: float | None = None) -> None:
        session = self._session.renewed(timeout)
        tenants.resume(session, session.tenant(self._key))
        self._connect(self._session, waiting.until_settled(session, api.Tenant, self._key))

    def load(self, *archives: str | os.PathLike[str], timeout: float | None = None) -> list[str]:
        """As `hangar load`: put images on its nodes. Returns their names."""
        sources = tuple(os.fspath(archive) for archive in archives)
        return images.load(self._session.renewed(timeout), self._key, sources, None)

    def checkpoint(self, label: str | None = None, *, timeout: float | None = None) -> str:
        """As `hangar checkpoint`: mark its present state. Returns the label."""
        return history.take_checkpoint(self._session.renewed(timeout), self._key, label).label

    def reset(self, label: str | None = None, *, timeout: float | None = None) -> list[str]:
        """As `hangar reset`: return to a checkpoint, by default the latest.

        Returns the objects that controllers or clients have changed again. Usually there are none.
        """
        self._kinds.clear()
        return history.reset(self._session.renewed(timeout), self._key, label).status.changed_again

    def checkpoints(self) -> list[str]:
        """Their labels, from the oldest."""
        return [one.label for one in history.checkpoints(self._session, self._key)]

    def delete_checkpoint(self, label: str, *, timeout: float | None = None) -> None:
        history.delete_checkpoint(self._session.renewed(timeout), self._key, label)

    def delete(self, *, wait: bool = True, timeout: float | None = None) -> None:
        """Delete the tenant. Unless it is temporary, `hangar undelete` can bring it back."""
        session = self._session.renewed(timeout)
        self._tunnel.close()
        resource = session.hub.read(api.Tenant, self._key)
        if resource and resource.uid == self._uid:
            tenants.remove(session, resource, session.node_set(self._key), wait=wait)

    def _new_directory(self) -> Path:
        return self._workspace().new_directory()
