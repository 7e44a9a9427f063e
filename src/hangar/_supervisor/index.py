"""What a Workload must know of the others, without looking at each of them."""

from collections import defaultdict

from hangar._support import ports


class Index:
    def __init__(self) -> None:
        self.members: defaultdict[str, set[str]] = defaultdict(set)
        """The Workloads to which each group's endpoint leads."""
        self._groups: dict[str, str] = {}
        self._ports: defaultdict[str, set[int]] = defaultdict(set)
        self._owners: dict[int, set[str]] = {}

    def allocate(self, name: str, preferred: int = 0) -> int:
        """A port that is the Workload's until its next update."""
        self._ports[name].add(port := ports.allocate(self._owners, preferred))
        self._owners[port] = {name}
        return port

    def update(self, name: str, taken: set[int], group: str | None) -> None:
        self.remove(name)
        self._ports[name] = taken
        for port in taken:
            self._owners.setdefault(port, set()).add(name)
        if group:
            self._groups[name] = group
            self.members[group].add(name)

    def remove(self, name: str) -> None:
        for port in self._ports.pop(name, ()):
            self._owners[port].remove(name)
            if not self._owners[port]:
                del self._owners[port]
        if group := self._groups.pop(name, None):
            self.members[group].remove(name)
            if not self.members[group]:
                del self.members[group]
