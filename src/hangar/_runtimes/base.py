from collections.abc import Callable
from typing import Protocol

from hangar._support.address import Address
from hangar._workload import Exposure, Workload, WorkloadStatus


class Runtime(Protocol):
    """Every method can be repeated. What a user must know is raised as NotReady."""

    listeners: list[Callable[[str], None]]
    """Called with a Workload's name when its status changes."""

    def status(self, name: str) -> WorkloadStatus: ...

    def ignored(self, workload: Workload) -> dict[str, list[str]]:
        """The paths of the cluster options that have no effect here, by explanation."""
        ...

    async def expose(self, name: str, requested: Address | None) -> Exposure:
        """Give the Workload a lasting endpoint. It comes first: certificates name it."""
        ...

    async def apply(self, workload: Workload) -> None: ...

    async def stop(self, name: str) -> None:
        """Go to zero replicas, even if the rest of the Workload cannot be planned."""
        ...

    async def remove(self, name: str) -> bool:
        """Take a step towards removal, and say whether nothing is left."""
        ...
