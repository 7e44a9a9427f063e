"""The API server that a command is aimed at, and objects in it as users name them."""

import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import NamedTuple

from hangar._api import names
from hangar._api.tenant import Tenant
from hangar._client import reach
from hangar._client.diagnosis.causes import is_hopeless
from hangar._client.session import FIELD_MANAGER, Session
from hangar._kube import discovery, kubeconfig
from hangar._kube.blocking import BlockingClient
from hangar._kube.objects import Kind
from hangar._support.errors import BadInput, Stalled, Waiting

Connect = Callable[[], AbstractContextManager[BlockingClient]]
"""Raises NotReady while the server is not there."""


class Reference(NamedTuple):
    type: str
    name: str
    namespace: str
    selector: str = ""

    @classmethod
    def parse(cls, text: str, namespace: str, selector: str = "") -> "Reference":
        match = re.fullmatch(r"([A-Za-z][-.A-Za-z0-9]{0,300})(?:/([^/\s,=!%\\]{1,253}))?", text)
        if match and match[2] and selector:
            raise BadInput(f"{text!r} is one object. With a selector, give only the type.")
        if not match or not (match[2] or selector) or match[2] in (".", ".."):
            raise BadInput(
                f"{text[:100]!r} names no object. Write TYPE/NAME, such as deployment/web, "
                "or TYPE with a selector."
            )
        if namespace and not re.fullmatch(names.NAMESPACE_NAME, namespace):
            raise BadInput(f"{namespace[:100]!r} cannot name a namespace. Correct it.")
        return cls(match[1], match[2] or "", namespace, selector)

    def __str__(self) -> str:
        return f"{self.type}/{self.name}" if self.name else f"{self.type} with {self.selector}"

    def kind_in(self, client: BlockingClient) -> Kind | None:
        found = discovery.find(client, self.type)
        if not found and self.type.lower() in ("tenant", "tenants"):
            return discovery.find(client, f"{Tenant.KIND.plural}.{names.KAMAJI}")
        return found

    def key(self, kind: Kind) -> str:
        return f"{self.namespace}/{self.name}" if kind.namespaced else self.name


def hub(session: Session) -> Connect:
    @contextmanager
    def connect() -> Iterator[BlockingClient]:
        if not (session.external_hub or session.home.hub_kubeconfig).exists():
            raise Waiting("NoHub", "there is no hub yet")
        yield session.hub

    return connect


def file(path: Path) -> Connect:
    @contextmanager
    def connect() -> Iterator[BlockingClient]:
        if not (path.exists() and path.stat().st_size):
            raise Waiting("NoKubeconfig", f"there is no {path} yet")
        yield BlockingClient(kubeconfig.load(path), FIELD_MANAGER)

    return connect


def tenant(session: Session, key: str) -> Connect:
    @contextmanager
    def connect() -> Iterator[BlockingClient]:
        with hub(session)() as client:
            found, name = client.read(Tenant, key), names.short(key)
        if not found:
            raise Waiting("NoTenant", f"there is no tenant {name} yet")
        if not (found.serves or found.is_ready):
            hopeless = is_hopeless(session, found.to_dict())
            why = f"tenant {name}: {found.message or 'It is new.'}"
            raise (Stalled if hopeless else Waiting)("NotServing", why)
        with reach.access(session, found) as access:
            yield BlockingClient(access, FIELD_MANAGER)

    return connect
