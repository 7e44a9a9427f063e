from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AbstractAsyncContextManager
from typing import NamedTuple, Protocol

from hangar._kube.objects import Object
from hangar._local_cluster import Cluster, ClusterStatus, Policies
from hangar._support.address import Address
from hangar._workload import (
    Cause,
    Exposure,
    GatewayRoute,
    Group,
    Outcome,
    Port,
    ReplicaStatus,
    ServiceSpec,
    Tool,
    Workload,
    WorkloadStatus,
)


class Freezer(Protocol):
    """Suspends the components of a Workload with one replica, until somebody connects."""

    async def idle_seconds(self, name: str) -> float:
        """Since its last client left. It is zero while this process is connected to it too."""
        ...

    async def freeze(self, name: str, idle: float, on_frozen: Callable[[], None]) -> None:
        """Returns once it has thawed, or at once unless it has been idle for so many seconds.

        It thaws for a client, a change to the Workload, and the end of this call.
        """
        ...


class Runtime(Protocol):
    """Every method can be repeated. What a user must know is raised as NotReady."""

    listeners: list[Callable[[str], None]]
    """Called with a Workload's name when its status changes."""

    @property
    def freezer(self) -> Freezer | None: ...

    def workloads(self) -> list[str]: ...

    def status(self, name: str) -> WorkloadStatus: ...

    def ignored(self, workload: Workload) -> dict[str, list[str]]:
        """The paths of the cluster options that have no effect here, by explanation."""
        ...

    async def expose(self, name: str, asked: ServiceSpec) -> Exposure:
        """Give the Workload a lasting endpoint. It comes first: certificates name it."""
        ...

    async def route(self, name: str, served: GatewayRoute) -> None:
        """Have the gateway serve it, and have it sleep and wake. It comes before `apply`."""
        ...

    def would_roll(self, workload: Workload) -> Cause | None:
        """Why applying it would replace running replicas, if it would."""
        ...

    async def apply(self, workload: Workload) -> None: ...

    def reach(self, name: str) -> AbstractAsyncContextManager[Address]:
        """Where this process can dial a serving replica: never an address that a user chose."""
        ...

    def dial(
        self, name: str, replica: ReplicaStatus, port: Port
    ) -> AbstractAsyncContextManager[Address]:
        """Likewise, for any port of a replica that has an IP address."""
        ...

    async def program(self, tool: Tool) -> str:
        """For this process itself to run."""
        ...

    def dry_run(self) -> "Runtime":
        """A twin whose `expose` and `apply` change nothing, and fail as the real ones would."""
        ...

    async def restart_component(self, name: str, component: str) -> None:
        """In each replica, if the runtime can do that and leave the other components running."""
        ...

    async def stop(self, name: str) -> None:
        """Go to zero replicas, even if the rest of the Workload cannot be planned."""
        ...

    async def remove(self, name: str) -> bool:
        """Take a step towards removal, and say whether nothing is left."""
        ...


class ClaimStatus(NamedTuple):
    doomed: bool = False
    """Somebody has deleted it, and it lasts only while its user runs."""
    shortfall: str | None = None
    """Why it is smaller than asked."""
    capacity: int | None = None
    """In bytes, if it has a limit."""


class StatefulRuntime(Protocol):
    """Runs the members of Groups, and tasks on their data. Every method can be repeated."""

    listeners: list[Callable[[str], None]]
    """Called with the name of a Group, member or task that has changed."""

    def workloads(self) -> list[str]: ...

    def status(self, name: str) -> WorkloadStatus:
        """`updated` speaks of what this process last applied."""
        ...

    def ignored(self, workload: Workload) -> dict[str, list[str]]: ...

    def prepare(self, name: str, tools: Sequence[Tool]) -> None:
        """Raise NotReady until they can be run. Listeners then hear `name`."""
        ...

    async def expose(self, group: Group) -> Address:
        """A lasting endpoint."""
        ...

    async def locate(self, group: Group, name: str, ports: dict[str, int]) -> dict[str, Address]:
        """A member's lasting addresses, by port. The numbers are wishes."""
        ...

    async def keep_claim(self, claim: Object) -> ClaimStatus: ...

    async def claims(self, namespace: str) -> list[str]:
        """The names of members' claims, and perhaps of others. None is being deleted."""
        ...

    async def erase_claim(self, key: str) -> None: ...

    async def apply(self, workload: Workload) -> None: ...

    async def restart(self, name: str) -> None: ...

    async def stop(self, name: str) -> None: ...

    async def reach(self, name: str, port: int) -> Address:
        """Where this process can dial a member that has started, ready or not."""
        ...

    async def run(self, task: Workload) -> Outcome | None:
        """Its components, one after another. A kill of this process may have it run again."""
        ...

    async def remove(self, name: str) -> bool:
        """Take a step towards removal, and say whether its claims can be erased."""
        ...


class NodeHost(Protocol):
    """Runs the nodes of NodeSets. A cluster's ID is its NodeSet's UID, and its owner the key."""

    listeners: list[Callable[[str], None]]
    """Called with the owner of a cluster whose status has changed."""
    clusters: dict[str, ClusterStatus]

    image_cache: str
    """The directory that all clusters share."""

    def check(self, *, ipvs: bool) -> None:
        """Whether nodes can run. Stopping and erasing them takes less."""
        ...

    async def connect(self, *, start: bool = True) -> bool:
        """Comes before the rest. Without `start`, says whether there is anybody to talk to."""
        ...

    def log_directory(self, owner: str) -> str: ...

    def programs(self, owner: str, tools: Sequence[Tool]) -> dict[str, str]: ...

    def coredns(self, owner: str, kubernetes_version: str, current: str) -> Tool:
        """The one that kubeadm names, once it is at hand. It may be that it never is."""
        ...

    async def images(self, owner: str, tools: Sequence[Tool]) -> list[str]:
        """The archives of the pause image and of one image for each tool."""
        ...

    async def reserve(
        self,
        cluster_id: str,
        owner: str,
        subnet: str | None,
        former: str | None,
        ranges: list[str],
    ) -> str:
        """The cluster's subnet: clear of `ranges` and, if it is still free, its `former` one."""
        ...

    async def apply(self, cluster_id: str, cluster: Cluster) -> None:
        """A node that is left out runs on, and keeps its disk until it is erased."""
        ...

    async def enforce(self, cluster_id: str, policies: Policies) -> None: ...

    async def route_load_balancers(self, cluster_id: str, numbers: dict[str, int]) -> None:
        """Lead each of these addresses, and no other, to the node of that number."""
        ...

    async def stop(self, cluster_id: str) -> bool: ...

    async def erase(self, cluster_id: str) -> None: ...

    def erase_images(self, owner: str, paths: Sequence[str] | None = None) -> None:
        """The archives that were loaded for its nodes, or those among these."""
        ...

    async def erase_node(self, cluster_id: str, node: str) -> None: ...

    async def make_volume(self, cluster_id: str, node: str, name: str) -> None: ...

    async def erase_volume(self, cluster_id: str, node: str, name: str) -> None: ...

    async def save_disks(self, cluster_id: str, uid: str) -> None:
        """Copy the nodes' files as they are at one moment, without their credentials."""
        ...

    async def switch_off(self, cluster_id: str, uid: str) -> None:
        """The nodes that were saved stay off until `restore_disks`, or for two minutes."""
        ...

    async def restore_disks(self, cluster_id: str, uid: str) -> None:
        """The nodes stop at once, and start again by themselves."""
        ...

    async def erase_saved_disks(self, cluster_id: str, uid: str) -> None: ...

    def read_volumes(self, cluster_id: str) -> AsyncIterator[bytes]:
        """As a tar archive of one moment."""
        ...

    async def stage_volumes(self, cluster_id: str, offset: int, content: bytes) -> None:
        """A part of such an archive."""
        ...

    async def restore_volumes(self, cluster_id: str) -> None:
        """From what was staged. The nodes restart."""
        ...
