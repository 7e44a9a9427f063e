"""A Workload says what to run, and nothing about where. Runtimes report a WorkloadStatus.

What only the runtime knows (a port, a path) stands in arguments as a placeholder. Placeholders
are delimited by NUL, which no real argument can hold, so users' text needs no escaping.
"""

import re
from collections.abc import Callable
from typing import Any, Literal

from msgspec import Struct, field
from msgspec.structs import replace

from hangar._support.address import Address
from hangar._support.digest import digest


def port_of(name: str) -> str:
    return f"\0port:{name}\0"


def file_at(name: str) -> str:
    return f"\0file:{name}\0"


def volume_at(name: str) -> str:
    return f"\0volume:{name}\0"


SCRATCH_DIRECTORY = "\0scratch:\0"
"""Every component's working directory. A replica's components share it."""
RESULT_FILE = "\0result:\0"
"""Where the last component of a task leaves a few words for whoever ran it."""
AUDIT_LOG = "\0audit:\0"
"""A file among the replica's logs or, in a pod, the standard output."""
BIND_ADDRESS = "\0bind:\0"
GATE = "gate"
"""A port on loopback that leads to the replica's own serving port. The runtime may hold
connections there until that is ready, so that other components can start up meanwhile."""


def expand(argument: str, value_of: Callable[[str, str], str]) -> str:
    """Replace each placeholder by `value_of(kind, name)`."""
    return re.sub("\0([a-z]+):([^\0]*)\0", lambda match: value_of(*match.groups()), argument)


Cause = Literal["settings", "files"]


class _Value(Struct, frozen=True, omit_defaults=True):
    """Defaults are left out, so that a field added later changes no revision."""


class Tool(_Value, frozen=True):
    name: str
    version: str


HANGAR = Tool("hangar", "")
"""This very program."""


class Volume(_Value, frozen=True):
    """A claim, which outlives the Workloads that use it."""

    name: str
    claim: str
    """Its namespace and name."""
    path: str
    """In a container."""
    memory_limit: int | str | None = None
    """With one, a pod has this much memory in place of the claim."""


class File(_Value, frozen=True):
    name: str
    content: bytes
    source: tuple[str, str] | None = None
    """The Secret and key that hold the content, for a runtime that mounts them."""
    from_config_map: bool = False
    live: bool = False
    """Whether a new content reaches running replicas, and does not replace them."""


class Port(_Value, frozen=True):
    name: str
    number: int
    fixed: bool = False
    """Where replicas share a network, the runtime picks another number unless this is set."""


class Probe(_Value, frozen=True):
    """A GET, over HTTPS if it has certificates. Those are names of the Workload's files."""

    port: str
    path: str
    ca: str = ""
    client_certificate: str = ""
    client_key: str = ""


class Component(_Value, frozen=True):
    name: str
    args: tuple[str, ...]
    tool: Tool | None = None
    executable: str | None = None
    """The program itself. A runtime derives it from `tool`."""
    env: dict[str, str] = {}
    env_from: dict[str, str] = {}
    """Variables with the contents of these files."""
    live_env: dict[str, str] = {}
    """As it is at each start of the process. A new value does not replace replicas."""
    ports: tuple[Port, ...] = ()
    readiness: Probe | None = None
    liveness: Probe | None = None
    startup: Probe | None = None
    """In place of `readiness`, until it first passes."""
    after: str | None = None
    """The component to wait for: until it is ready or, behind a GATE, until it first answers."""
    favoured: bool = False
    """Whether it gets the CPU before other processes, where Hangar may arrange that."""
    freezes: bool = False
    """Whether it is suspended while its Workload is frozen."""


class Template(_Value, frozen=True):
    """What each replica runs. Components are stopped in reverse order."""

    components: tuple[Component, ...]
    files: tuple[File, ...] = ()
    serving_port: str | None = None
    """The port to which the Workload's endpoint leads."""
    volumes: tuple[Volume, ...] = ()
    exclusive: bool = False
    """Whether its controllers elect no leader. Then only one replica's GATE is open at a time."""

    @property
    def revision(self) -> str:
        """Of its settings and, after a dash, of its files' contents."""
        settings = replace(
            self,
            components=tuple(replace(c, live_env={}) for c in self.components),
            files=tuple(replace(file, content=b"") for file in self.files),
        )
        contents = [file.content for file in self.files if not file.live]
        return f"{digest(settings)}-{digest(contents)}"

    def refreshed(self, newer: "Template") -> "Template":
        """With the live parts that `newer` has."""
        files = {file.name: file for file in newer.files if file.live}
        envs = {component.name: component.live_env for component in newer.components}
        return replace(
            self,
            components=tuple(replace(c, live_env=envs.get(c.name, {})) for c in self.components),
            files=tuple(files.get(file.name, file) for file in self.files),
        )


class OnCluster(_Value, frozen=True):
    """What a Workload is on Kubernetes besides its Template, in Kubernetes' own terms."""

    pod_metadata: dict[str, Any]
    pod: dict[str, Any]
    containers: dict[str, dict[str, Any]]
    """By component, in the pod's order. The first serves."""
    metadata: dict[str, Any] = {}
    """This and the rest are a Deployment's."""
    selector: dict[str, str] = {}
    strategy: dict[str, Any] = {}
    egress: tuple[Address, ...] = ()
    """What its pods must reach. An address without a host is that port at any."""
    requests: dict[str, dict[str, str]] = {}
    """For the containers that have no resources. They wait for a roll, and never cause one."""


class Workload(_Value, frozen=True):
    name: str
    template: Template
    replicas: int = 1
    strategy: Literal["surge", "recreate", "manual"] = "surge"
    """With volumes, not "surge". With "manual", a replica is outdated until it is restarted."""
    group: str | None = None
    routed: bool = False
    """Whether its group's endpoint leads to it."""
    also_at: str | None = None
    """Another address of this machine for the endpoint's port. It may come and go."""
    stop_order: int = 0
    """When everything stops, lower numbers stop first."""
    yields: bool = False
    """Whether nobody is waiting for it, so that its start may take second place."""
    equivalent_revision: str = ""
    """A replica of this revision takes on the template and its files, and is not replaced."""
    on_cluster: OnCluster | None = None
    cluster_options: tuple[str, ...] = ()
    """The paths, in the owner's spec, of the settings that mean something only on a cluster."""


class ServiceSpec(_Value, frozen=True):
    """How a Workload wants to be reached."""

    port: int
    host: str | None = None
    """Without one the runtime chooses and, where Workloads share an address, the ports too."""
    side_ports: dict[str, int] = {}
    """More ports at the same address, each leading to the replicas' port of that name."""
    objects: tuple[dict[str, Any], ...] = ()
    """For a cluster: a Service, and then any Ingress or TLSRoutes."""
    routed: Address | None = None
    """Where those lead from."""
    sleeps: bool = False
    """Whether the gateway must see its connections."""
    former: Address | None = None
    """What the runtime had chosen before a deletion. It chooses that again, if it is free."""


class Provider(_Value, frozen=True):
    """Of MCP tools."""

    name: str
    url: str
    ca: str = ""


class Route(_Value, frozen=True):
    """What the gateway knows of a tenant. None of it is secret."""

    key: str
    ca: str
    proxy_certificate: str = ""
    """For the gateway's own key, from the tenant's front-proxy CA."""
    providers: tuple[Provider, ...] = ()


class GatewayRoute(_Value, frozen=True, rename={"route": "door", "sleeps": "sleepy"}):
    """How the gateway is to serve a Workload."""

    route: Route | None = None
    replicas: int = 1
    """While it is awake. With none it is stopped."""
    sleeps: bool = False
    """Whether it is one that sleeps."""
    sleep_after: float | None = None
    """Seconds without outside traffic. Without them it wakes, and stays awake."""


class Group(_Value, frozen=True):
    """Workloads of one replica each, with addresses of their own and one endpoint for all."""

    name: str
    objects: tuple[dict[str, Any], ...]
    """For a cluster: a headless Service, the endpoint's, and any PodDisruptionBudget."""


class Outcome(_Value, frozen=True):
    """Of a task."""

    succeeded: bool
    words: str
    """Its result, or else the cause."""


class Exposure(_Value, frozen=True):
    """Where a Workload is reached."""

    address: Address
    internal: Address
    """For the hub's own neighbours."""
    own: Address
    """For a replica's own components."""
    ip: str
    """A lasting IP address, also where `address` has a name."""
    resolved: str | None = None
    """What that name stands for just now."""
    other_hosts: tuple[str, ...] = ()
    routed: Address | None = None
    side_ports: dict[str, int] = {}
    observed: dict[str, dict[str, Any]] = {}
    """The status of each of the ServiceSpec's objects, by `Kind/name`."""


class ComponentStatus(_Value, frozen=True):
    name: str
    ready: bool
    started_at: float | None = None
    pid: int | None = None
    failure: str | None = None
    """The component's own last words, if it keeps exiting."""
    failing_checks: str | None = None


class ReplicaStatus(_Value, frozen=True):
    index: int
    updated: bool
    retiring: bool
    has_served: bool
    components: tuple[ComponentStatus, ...]
    address: Address | None = None
    """Set while the replica serves."""
    host_name: str | None = None
    """If it has one of its own."""
    ip: str | None = None
    ports: dict[str, int] = {}
    """Where the runtime has chosen them."""

    def has(self, component: str) -> bool:
        return any(one.name == component for one in self.components)

    def runs(self, component: str) -> bool:
        started = any(one.name == component and one.started_at for one in self.components)
        return started and bool(self.ip)

    @property
    def ready(self) -> bool:
        return not self.retiring and all(component.ready for component in self.components)


class WorkloadStatus(_Value, frozen=True):
    desired: int = 0
    replicas: tuple[ReplicaStatus, ...] = ()
    endpoint: Address | None = None
    endpoint_error: str | None = None
    side_ports: dict[str, int] = {}
    reserved_ports: dict[str, int] = {}
    revision: str = ""
    """What replicas count as updated for."""
    failure: str | None = None
    """Why replicas cannot start, with the next step."""
    delay: str | None = None
    details: dict[str, Any] = {}
    """More fields of a Deployment's status, or a lone pod's name and UID."""
    asleep: bool = False
    """Then no replicas are desired."""
    route: Route | None = field(default=None, name="door")

    @property
    def ready(self) -> int:
        return sum(replica.ready for replica in self.replicas)

    @property
    def rolled_out(self) -> bool:
        return len(self.replicas) == self.desired and all(
            replica.ready and replica.updated for replica in self.replicas
        )

    def roll_to(self, revision: str) -> Cause | None:
        """Why going to that revision would replace running replicas, if it would."""
        if not self.replicas or revision == self.revision:
            return None
        return (
            "files"
            if revision.partition("-")[0] == self.revision.partition("-")[0]
            else "settings"
        )

    @property
    def failing(self) -> ComponentStatus | None:
        for replica in self.replicas:
            for component in replica.components:
                if component.failure and replica.updated:
                    return component
        return None
