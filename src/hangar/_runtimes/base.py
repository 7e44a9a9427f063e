from collections.abc import Callable, Sequence
from typing import Protocol

from hangar._local_cluster import Cluster, ClusterStatus
from hangar._support.address import Address
from hangar._workload import Cause, Exposure, Front, Tool, Workload, WorkloadStatus


class Runtime(Protocol):
    """Every method can be repeated. What a user must know is raised as NotReady."""

    listeners: list[Callable[[str], None]]
    """Called with a Workload's name when its status changes."""

    def workloads(self) -> list[str]: ...

    def status(self, name: str) -> WorkloadStatus: ...

    def ignored(self, workload: Workload) -> dict[str, list[str]]:
        """The paths of the cluster options that have no effect here, by explanation."""
        ...

    async def expose(self, name: str, front: Front) -> Exposure:
        """Give the Workload a lasting endpoint. It comes first: certificates name it."""
        ...

    def would_roll(self, workload: Workload) -> Cause | None:
        """Why applying it would replace running replicas, if it would."""
        ...

    async def apply(self, workload: Workload) -> None: ...

    async def reach(self, name: str) -> Address:
        """Where this process can dial a serving replica: never an address that a user chose."""
        ...

    def rehearsal(self) -> "Runtime":
        """A twin whose `expose` and `apply` change nothing, and fail as the real ones would."""
        ...

    async def stop(self, name: str) -> None:
        """Go to zero replicas, even if the rest of the Workload cannot be planned."""
        ...

    async def remove(self, name: str) -> bool:
        """Take a step towards removal, and say whether nothing is left."""
        ...


class NodeHost(Protocol):
    """Runs the nodes of NodeSets. A cluster's ID is its NodeSet's UID, and its owner the key."""

    listeners: list[Callable[[str], None]]
    """Called with the owner of a cluster whose status has changed."""
    clusters: dict[str, ClusterStatus]

    def check(self) -> None:
        """Whether nodes can run. Stopping and erasing them takes less."""
        ...

    async def connect(self, *, start: bool = True) -> bool:
        """Comes before the rest. Without `start`, says whether there is anybody to talk to."""
        ...

    def log_directory(self, owner: str) -> str: ...

    def programs(self, owner: str, tools: Sequence[Tool]) -> dict[str, str]: ...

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

    async def stop(self, cluster_id: str) -> bool: ...

    async def erase(self, cluster_id: str, owner: str) -> None: ...

    async def erase_node(self, cluster_id: str, node: str) -> None: ...

    async def make_volume(self, cluster_id: str, node: str, name: str) -> None: ...

    async def erase_volume(self, cluster_id: str, node: str, name: str) -> None: ...
