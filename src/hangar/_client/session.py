"""What one command works with: a hub, a home, a cache and a deadline."""

import copy
import time
import warnings
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, ExitStack, nullcontext
from functools import cached_property
from pathlib import Path
from typing import Self

from hangar._api import names
from hangar._client import output
from hangar._embedded import lifecycle, manifest
from hangar._kube import kubeconfig
from hangar._kube.blocking import BlockingClient
from hangar._kube.objects import SECRET, Object, beside, dig, group_path, key_of, secret_data
from hangar._kube.verbs import ApiError, Request, Unreachable
from hangar._support.errors import BadInput, HangarError, NotFound
from hangar._support.home import Home
from hangar._toolbox import catalog
from hangar._toolbox.cache import Cache

FIELD_MANAGER = "hangar"


class _EmbeddedHub(BlockingClient):
    def send(self, request: Request) -> Object:
        try:
            return super().send(request)
        except Unreachable as error:
            raise Unreachable("The hub is not running. Start it with `hangar up`.") from error
        except ApiError as error:
            if error.code not in (503, 504):
                raise
            raise Unreachable(
                f"The hub is not ready ({error}). Run `hangar up`, which waits for it."
            ) from error


class Session:
    def __init__(
        self,
        external_hub: Path | None,
        timeout: float,
        *,
        waits: bool = True,
        quiet: bool = False,
        home: Home | None = None,
    ) -> None:
        self.external_hub = external_hub
        self.timeout = timeout
        self.waits = waits
        self.quiet = quiet
        self.deadline = time.monotonic() + timeout
        self.home = home or Home.from_environment()

    def renewed(self, timeout: float | None = None) -> Self:
        """The same hub, with a deadline of its own."""
        if not isinstance(timeout, int | float | None):
            raise BadInput(f"The timeout is {timeout!r}. Give a number of seconds.")
        other = copy.copy(self)  # With the client, if there is one by now.
        other.timeout = self.timeout if timeout is None else timeout
        other.deadline = time.monotonic() + other.timeout
        return other

    def say(self, message: str) -> None:
        if not self.quiet:
            output.say(message)
        elif message.startswith("Warning: "):
            warnings.warn(message.removeprefix("Warning: "), stacklevel=2)

    def progress(self) -> AbstractContextManager[Callable[[str], None]]:
        return nullcontext(lambda _: None) if self.quiet else output.progress()

    @cached_property
    def cache(self) -> Cache:
        return Cache.from_environment()

    @property
    def hub_kubeconfig(self) -> Path:
        if self.external_hub:
            return self.external_hub
        if not (manifest.read(self.home) and self.home.hub_kubeconfig.exists()):
            raise HangarError(
                f"There is no hub in {self.home.root} yet. "
                "Run `hangar create NAME` or `hangar up`."
            )
        return self.home.hub_kubeconfig

    @cached_property
    def hub(self) -> BlockingClient:
        client = BlockingClient if self.external_hub else _EmbeddedHub
        return client(kubeconfig.load(self.hub_kubeconfig), FIELD_MANAGER)

    @property
    def hub_namespace(self) -> str:
        return kubeconfig.load(self.hub_kubeconfig).namespace

    @property
    def environment(self) -> dict[str, str]:
        """What aims other `hangar` commands at this hub."""
        hub = self.external_hub.absolute() if self.external_hub else ""
        return {"HANGAR_HOME": str(self.home.root), "HANGAR_HUB": str(hub)}

    def require_embedded(self, command: str) -> None:
        if self.external_hub:
            raise BadInput(
                f"`hangar {command}` works only with the embedded hub. "
                "Leave out --hub and unset HANGAR_HUB."
            )

    def fetch(self, wanted: Iterable[tuple[str, str]], *, quiet: bool = False) -> None:
        missing = [tool for tool in wanted if not self.cache.has(*tool)]
        if missing:
            from hangar._toolbox.fetch import fetch

            began, quiet = time.monotonic(), quiet or self.quiet
            with ExitStack() as stack:
                fetch(self.cache, missing, (lambda *_: None) if quiet else output.Downloads(stack))
            self.deadline += time.monotonic() - began

    def resolve(self, tool: str, version: str | None) -> str:
        """The full version that the user means."""
        project = catalog.TOOLS[tool].project
        version = catalog.parse_version(version or project.default_version, project)
        if not catalog.is_minor(version):
            return version
        from hangar._toolbox.fetch import resolve

        return resolve(self.cache, tool, version)

    def prepare(self, *versions: str, force: bool = False) -> None:
        """Have the embedded hub running, and the binaries for tenants of these versions."""
        if self.external_hub:
            self.check_installed()
            return
        tools = [(tool, version) for version in versions for tool in catalog.CONTROL_PLANE]
        # The default's kubectl comes along, so that what `create` suggests works offline.
        tools += [("kubectl", v) for v in versions if v == catalog.KUBERNETES.default_version]
        if not force and lifecycle.is_up(self.home):
            self.fetch(tools)
            return
        self.fetch(dict.fromkeys(tools + lifecycle.required_tools(self.home)))
        lifecycle.start(self.home, self.cache, self.deadline)
        with self.progress() as progress:
            lifecycle.wait_for(self.home, lifecycle.ESSENTIAL, self.deadline, progress)

    def prepare_nodes(self, tenant: Object | None = None) -> None:
        """Have the node helper running, and the binaries for the tenant's nodes."""
        from hangar._helper import launch, needs

        if self.external_hub:
            raise BadInput(
                "Nodes run only beside the embedded hub. Leave out --hub and unset HANGAR_HUB."
            )
        if tenant:
            needs.check()
            version = catalog.parse_version(
                tenant["spec"]["kubernetes"]["version"], catalog.KUBERNETES
            )
            dns = ("coredns", catalog.COREDNS.default_version)
            self.fetch([*((tool, version) for tool in catalog.NODE), dns])
        began = time.monotonic()
        launch.ensure(self.home, may_ask=True)
        self.deadline += time.monotonic() - began

    def node_set(self, key: str) -> Object:
        return {} if self.external_hub else self.hub.get(names.NODE_SET, key)

    def node_sets(self) -> dict[str, Object]:
        request = Request("GET", names.NODE_SET.path(), missing_ok=True)
        listing = {} if self.external_hub else self.hub.send(request)
        return {key_of(node_set): node_set for node_set in listing.get("items", [])}

    def check_installed(self) -> None:
        request = Request("GET", group_path(names.TENANT.api_version), missing_ok=True)
        if self.external_hub and not self.hub.send(request):
            raise HangarError(
                f"{self.hub.server} does not serve Hangar's resources. Install its Helm chart."
            )

    def tenants(self) -> list[Object]:
        self.check_installed()
        return list(self.hub.list(names.TENANT)["items"])

    def tenant(self, key: str) -> Object:
        if tenant := self.hub.get(names.TENANT, key):
            return tenant
        self.check_installed()
        raise NotFound(f"There is no tenant {names.short(key)}. `hangar list` shows them all.")

    def admin_access(self, tenant: Object, *, for_nodes: bool = False) -> kubeconfig.Access:
        name = dig(tenant, "status.kubeconfig.admin.secretName")
        secret = self.hub.get(SECRET, beside(tenant, name)) if name else {}
        if not (content := secret_data(secret).get("admin.conf")):
            raise HangarError(
                f"Tenant {tenant['metadata']['name']} has no kubeconfig yet. "
                "`hangar describe` says what it is waiting for."
            )
        access = kubeconfig.parse(content, f"Secret {name}")
        observed = dig(tenant, "status.kubernetesResources", {})
        if for_nodes or "ingress" in observed or "gateway" in observed:
            return access
        # admin.conf has the address for nodes, which need not be reachable from here.
        return access._replace(server=f"https://{tenant['status']['controlPlaneEndpoint']}")
