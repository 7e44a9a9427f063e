"""What one command works with: a hub, a home, a cache and a deadline."""

import copy
import difflib
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from functools import cached_property
from pathlib import Path
from typing import Self

from hangar._api import names
from hangar._api.tenant import Tenant
from hangar._binaries import catalog, defaults
from hangar._binaries.cache import Cache
from hangar._client import contexts, output
from hangar._embedded import lifecycle, manifest
from hangar._features.nodes.resource import NodeSet
from hangar._helper import launch, needs
from hangar._kube import kubeconfig
from hangar._kube.blocking import BlockingClient
from hangar._kube.model import ObjectMeta
from hangar._kube.models import Namespace, Secret
from hangar._kube.objects import Object, group_path
from hangar._kube.verbs import ApiError, Request, Unreachable
from hangar._support.errors import BadInput, HangarError, NotFound
from hangar._support.home import Home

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
        context: str | None = None,
    ) -> None:
        self.external_hub = external_hub
        self.asked_context = context
        self._has_shown_hub = False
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

    def check_context(self) -> None:
        if self.asked_context and not self.external_hub:
            raise BadInput(
                f"The hub's context is given as {self.asked_context}, but its kubeconfig is not. "
                "Add --hub or HANGAR_HUB, or leave out --hub-context and HANGAR_HUB_CONTEXT."
            )

    @cached_property
    def hub_context(self) -> str:
        """Empty for the embedded hub."""
        if not self.external_hub:
            return ""
        return self.asked_context or contexts.of_hub(self.external_hub)

    @cached_property
    def hub_access(self) -> kubeconfig.Access:
        return kubeconfig.load(self.hub_kubeconfig, self.hub_context)

    @property
    def hub_config(self) -> Object:
        """A kubeconfig that leads to the hub, and nowhere else."""
        return contexts.extract(self.hub_kubeconfig, self.hub_context)

    @cached_property
    def hub(self) -> BlockingClient:
        client = BlockingClient if self.external_hub else _EmbeddedHub
        return client(self.hub_access, FIELD_MANAGER)

    def show_hub(self) -> None:
        """Call it before anything destructive. It prints once."""
        if self._has_shown_hub:
            return
        self._has_shown_hub = True
        if self.external_hub:
            context = self.hub_context and f", context {self.hub_context}"
            self.say(f"The hub is {self.hub_access.server} ({self.external_hub}{context}).")
        else:
            self.say(f"The hub is the embedded one in {self.home.root}.")

    @property
    def environment(self) -> dict[str, str]:
        """What aims other `hangar` commands at this hub."""
        hub = self.external_hub.absolute() if self.external_hub else ""
        return {
            "HANGAR_HOME": str(self.home.root),
            "HANGAR_HUB": str(hub),
            "HANGAR_HUB_CONTEXT": self.hub_context,
        }

    def require_embedded(self, command: str) -> None:
        if self.external_hub:
            raise BadInput(
                f"`hangar {command}` works only with the embedded hub. "
                "Leave out --hub and unset HANGAR_HUB."
            )

    def fetch(self, wanted: Iterable[tuple[str, str]], *, quiet: bool = False) -> None:
        missing = [tool for tool in wanted if not self.cache.has(*tool)]
        if missing:
            from hangar._binaries.fetch import fetch

            began, quiet = time.monotonic(), quiet or self.quiet
            try:
                with ExitStack() as stack:
                    progress = (lambda *_: None) if quiet else output.Downloads(stack)
                    fetch(self.cache, missing, progress)
            finally:
                self.deadline += time.monotonic() - began

    def fetch_for_hub(
        self, also: Sequence[tuple[str, str]] = (), *, quiet: bool = False
    ) -> list[tuple[str, str]]:
        """What the embedded hub runs, and `also`. Returns all of them."""
        if not manifest.read(self.home):
            defaults.choose_kubernetes(self.cache)
            try:
                self.fetch([*also, ("etcd", catalog.CURRENT_ETCD)], quiet=quiet)
            except HangarError as error:
                if not all(self.cache.has(*tool) for tool in also):
                    raise
                self.say(
                    f"Warning: {error} Until `hangar up` gets that etcd, this home runs "
                    f"{catalog.CONDA_ETCD}, with one for each tenant."
                )
        tools = list(dict.fromkeys([*also, *lifecycle.required_tools(self.home, self.cache)]))
        self.fetch(tools, quiet=quiet)
        return tools

    def resolve(self, tool: str, version: str | None) -> str:
        """The full version that the user means."""
        project = catalog.TOOLS[tool].project
        if not version and project == catalog.KUBERNETES:
            return defaults.choose_kubernetes(self.cache, downloads=not self.external_hub)
        if not version and project == catalog.COREDNS:
            return catalog.release_of(defaults.choose_kubernetes(self.cache)).coredns
        version = catalog.parse_version(version or project.default_version, project)
        if not catalog.is_minor(version):
            return version
        from hangar._binaries.fetch import resolve

        return resolve(self.cache, tool, version)

    def prepare(self, *versions: str, force: bool = False) -> None:
        """Have the embedded hub running, and the binaries for tenants of these versions."""
        if self.external_hub:
            self.check_installed()
            return
        tools = [(tool, version) for version in versions for tool in catalog.CONTROL_PLANE]
        # The default's kubectl comes along, so that what `create` suggests works offline.
        tools += [("kubectl", v) for v in versions if v == defaults.kubernetes(self.cache)]
        if not force and lifecycle.is_up(self.home):
            self.fetch(tools)
            return
        self.fetch_for_hub(tools)
        lifecycle.start(self.home, self.cache, self.deadline)
        with self.progress() as progress:
            lifecycle.wait_for(self.home, lifecycle.ESSENTIAL, self.deadline, progress)

    def prepare_nodes(self, version: str = "") -> None:
        """Have the node helper running, and the binaries for nodes of that version."""

        if self.external_hub:
            raise BadInput(
                "Nodes run only beside the embedded hub. Leave out --hub and unset HANGAR_HUB."
            )
        if version:
            needs.check()
            version = catalog.parse_version(version, catalog.KUBERNETES)
            self.fetch([(tool, version) for tool in catalog.NODE])
            self._fetch_coredns(version)
        began = time.monotonic()
        launch.ensure(self.home, may_ask=True)
        self.deadline += time.monotonic() - began

    def _fetch_coredns(self, kubernetes_version: str) -> None:
        wanted = defaults.coredns(self.cache, kubernetes_version)
        try:
            self.fetch([("coredns", wanted)])
        except HangarError as error:
            defaults.note_missing_coredns(self.cache, wanted)
            self.fetch([("coredns", other := defaults.coredns(self.cache, kubernetes_version))])
            self.say(f"Warning: {error} Until Hangar gets it, nodes run CoreDNS {other}.")

    def node_set(self, key: str) -> NodeSet | None:
        return None if self.external_hub else self.hub.read(NodeSet, key)

    def node_sets(self) -> dict[str, NodeSet]:
        return {} if self.external_hub else {one.key: one for one in self.hub.read_all(NodeSet)}

    def check_installed(self) -> None:
        request = Request("GET", group_path(Tenant.KIND.api_version), missing_ok=True)
        if self.external_hub and not self.hub.send(request):
            raise HangarError(
                f"{self.hub.server} does not serve Hangar's resources. Install its Helm chart."
            )

    def tenants(self) -> Sequence[Tenant]:
        self.check_installed()
        return self.hub.read_all(Tenant)

    def tenant(self, key: str) -> Tenant:
        if tenant := self.hub.read(Tenant, key):
            return tenant
        raise NotFound(f"There is no tenant {names.short(key)}. {self.suggestion_for(key)}")

    def suggestion_for(self, key: str) -> str:
        """For a name that no tenant has. It may be mistyped, or be the name of a context."""
        with suppress(ApiError):  # A user of one namespace may not list them all.
            known = [tenant.short_name for tenant in self.tenants()]
            name = key.rpartition("/")[2].removeprefix("hangar-")
            in_others = [other for other in known if other.endswith(f"/{name}")]
            for close in difflib.get_close_matches(name, known, 1, 0.75) or in_others:
                return f"Did you mean {close}?"
        return "`hangar list` shows them all."

    def ensure_namespace(self, name: str) -> None:
        if not self.hub.read(Namespace, name):
            self.hub.write(Namespace(ObjectMeta(name)))

    def refresh_context(self, tenant: Tenant) -> None:
        contexts.refresh(tenant, self.admin_access(tenant), self.hub.server)

    def admin_access(self, tenant: Tenant, *, for_nodes: bool = False) -> kubeconfig.Access:
        name = tenant.status.kubeconfig.admin.secret_name
        secret = self.hub.read(Secret, tenant.beside(name)) if name else None
        if not (secret and (content := secret.data.get("admin.conf"))):
            raise HangarError(
                f"{tenant.title} has no kubeconfig yet. "
                "`hangar describe` says what it is waiting for."
            )
        access = kubeconfig.parse(content, f"Secret {name}")
        observed = tenant.status.kubernetes_resources
        if for_nodes or observed.ingress or observed.gateway:
            return access
        # admin.conf has the address for nodes, which need not be reachable from here.
        return access._replace(server=f"https://{tenant.status.control_plane_endpoint}")


@contextmanager
def refusals(what: str, advice: str = "Correct it.") -> Iterator[None]:
    """Makes bad input of the hub's refusal of an object."""
    try:
        yield
    except ApiError as error:
        if not error.is_refusal:
            raise
        raise BadInput(f"{what} is refused: {error.causes[:500]}. {advice}") from error
