"""Keeps one Workload's replicas, and its route, as the Workload says."""

import asyncio
import itertools
import logging
import shutil
from collections.abc import Callable, Container, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

from msgspec.structs import replace

from hangar._gateway.listener import Listener
from hangar._supervisor import records, rollout
from hangar._supervisor.index import Index
from hangar._supervisor.replica import Replica
from hangar._supervisor.router import Router
from hangar._supervisor.starts import StartLimiter
from hangar._support.address import LOOPBACK, Address
from hangar._support.errors import HangarError
from hangar._support.home import Home
from hangar._workload import GATE, GatewayRoute, ReplicaStatus, Template, Workload, WorkloadStatus


class WorkloadRunner:
    def __init__(
        self,
        home: Home,
        name: str,
        router: Router,
        starts: StartLimiter,
        everybody: Mapping[str, "WorkloadRunner"],
        index: Index,
        on_change: Callable[[str], None],
    ) -> None:
        self.name = name
        self.replicas: dict[int, Replica] = {}
        self._home = home
        self._directory = home.workloads / name
        self._router = router
        self._starts = starts
        self._everybody = everybody
        self._index = index
        self._on_change = on_change
        self._changed = asyncio.Event()
        self._awaiting_change: set[asyncio.Event] = set()
        self._tasks: set[asyncio.Task[None]] = set()
        self._leaving: set[int] = set()
        self._fronted: set[str] = set()
        self._routing = asyncio.Lock()
        self._use(
            records.load(self._directory, records.WorkloadRecord) or records.WorkloadRecord()
        )
        for directory in self._directory.glob("[0-9]*"):
            if record := records.load(directory, records.ReplicaRecord):
                self._add(int(directory.name), record)
            else:
                records.discard(directory)
        self._update_index()

    def _update_index(self) -> None:
        taken = {port for r in self.replicas.values() for port in r.record.ports.values()}
        allocated = (self.record.allocated_port, *self.record.allocated_side_ports.values())
        taken |= {*filter(None, allocated), *self.record.reserved_ports.values()}
        workload = self.record.workload
        group = workload.group if workload and workload.routed else None
        self._index.update(self.name, taken, group)

    @property
    def desired(self) -> int:
        workload = self.record.workload
        return workload.replicas if workload and not self.record.asleep else 0

    @property
    def serves(self) -> bool:
        return any(replica.address for replica in self.replicas.values())

    @property
    def listeners(self) -> list[str]:
        """The gateway's names for those at which its clients arrive."""
        return sorted(self._fronted)

    def status(self) -> WorkloadStatus:
        return WorkloadStatus(
            desired=self.desired,
            asleep=self.record.asleep,
            route=self.record.served.route,
            replicas=tuple(self.replicas[i].status(self._revision) for i in sorted(self.replicas)),
            endpoint=self.record.endpoint,
            endpoint_error=self._router.errors.get(self.name),
            side_ports=self.record.side_ports,
            reserved_ports=self.record.reserved_ports,
            revision=self._revision,
        )

    def apply(self, workload: Workload) -> None:
        if workload != self.record.workload:
            self._store(workload=workload, asleep=self.record.asleep and bool(workload.replicas))
        for replica in self.replicas.values():
            replica.refresh(workload)
            for runner in replica.runners.values():
                runner.forgive()
        self.notify()

    def route(self, served: GatewayRoute) -> None:
        if served != self.record.served:
            self._store(served=served)

    def set_asleep(self, asleep: bool) -> None:
        self._store(asleep=asleep)

    def restart(self) -> None:
        for replica in self.replicas.values():
            replica.store(retiring=True)
        self.notify()

    def reserve(self, names: list[str]) -> None:
        """Ports that are its own for as long as it exists."""
        reserved = dict(self.record.reserved_ports)
        for name in set(names) - reserved.keys():
            reserved[name] = self._index.allocate(self.name)
        self._store(reserved_ports=reserved)

    async def expose(
        self, requested: Address | None, side_ports: dict[str, int], former_port: int
    ) -> None:
        record = self.record
        allocated, allocated_sides = record.allocated_port, dict(record.allocated_side_ports)
        if requested is None:
            allocated = allocated or self._index.allocate(self.name, former_port)
            for name in side_ports.keys() - allocated_sides.keys():
                allocated_sides[name] = self._index.allocate(self.name)
            side_ports = {name: allocated_sides[name] for name in side_ports}
        endpoint = requested or Address(LOOPBACK, allocated or 0)
        if (endpoint, side_ports) != (record.endpoint, record.side_ports):
            await self._claim(self._fronts(endpoint, side_ports))
            self._store(
                endpoint=endpoint,
                allocated_port=allocated,
                side_ports=side_ports,
                allocated_side_ports=allocated_sides,
            )

    async def _claim(self, routes: dict[str, Listener]) -> None:
        """The endpoint's own comes last, so that it moves only if all can."""
        async with self._routing:
            self._changed.set()  # The next reconcile puts back those claimed before a refusal.
            for name, route in reversed(routes.items()):
                self._fronted.add(name)
                await self._router.claim(name, route)

    def start(self) -> None:
        self._spawn(asyncio.create_task(self._keep_converging()))
        self.notify()

    async def halt(self) -> None:
        """Stop the processes, and keep everything that brings them back."""
        for task in self._tasks:
            task.cancel()
        if self.record.endpoint:
            await self._router.set({self.name: Listener(self.record.endpoint)})
            await self._unroute(keep={self.name})
        await asyncio.gather(*(replica.stop() for replica in self.replicas.values()))

    async def forget(self) -> None:
        """For a Workload without replicas. Its volumes stay."""
        for task in self._tasks:
            task.cancel()
        self._index.remove(self.name)
        if self.record.former_name:
            self._directory.with_name(self.record.former_name).unlink(missing_ok=True)
        records.discard(self._directory)
        shutil.rmtree(self._home.logs / self.name, ignore_errors=True)
        await self._router.remove(self.name)
        await self._unroute(keep=())

    def move_to(self, name: str) -> None:
        """Leaves its records and its running processes to a runner of that name."""
        self._store(former_name=self.name)
        self._directory.rename(self._directory.with_name(name))
        for task in self._tasks:
            task.cancel()
        for replica in self.replicas.values():
            for runner in replica.runners.values():
                runner.stop_restarting()
        self._index.remove(self.name)
        shutil.rmtree(self._home.logs / name, ignore_errors=True)
        with suppress(OSError):  # Then its processes fail, and are started again.
            self._directory.symlink_to(name)
            (self._home.logs / self.name).rename(self._home.logs / name)

    def routes(self) -> dict[str, Listener]:
        routes = {self._gate_name(r): r.gate for r in self.replicas.values() if r.gate}
        if self.record.endpoint:
            fronts = self._fronts(self.record.endpoint, self.record.side_ports)
            if self.record.workload and (host := self.record.workload.also_at):
                for name, route in list(fronts.items()):
                    listen = Address(host, route.listen.port)
                    fronts[f"{name}/also"] = Listener(listen, route.backends, route.hold, True)
            self._fronted.update(fronts)
            routes |= fronts
        return routes

    async def _unroute(self, keep: Container[str]) -> None:
        for name in [name for name in self._fronted if name not in keep]:
            self._fronted.discard(name)
            await self._router.remove(name)

    def _gate_name(self, replica: Replica) -> str:
        return f"{self.name}/{replica.index}"

    def _use(self, record: records.WorkloadRecord) -> None:
        self.record = record
        self._revision = record.workload.template.revision if record.workload else ""

    def _store(self, **changes: Any) -> None:
        record = replace(self.record, **changes)
        records.save(self._directory, record)
        self._use(record)
        self.notify()

    def notify(self) -> None:
        if self._everybody.get(self.name) is self:  # Otherwise it has been forgotten.
            self._update_index()
        self._changed.set()
        self._on_change(self.name)
        for changed in self._awaiting_change:
            changed.set()

    @contextmanager
    def next_change(self) -> Iterator[asyncio.Event]:
        self._awaiting_change.add(changed := asyncio.Event())
        try:
            yield changed
        finally:
            self._awaiting_change.remove(changed)

    def _spawn(self, task: asyncio.Task[None]) -> None:
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    def _add(self, index: int, record: records.ReplicaRecord) -> Replica:
        self.replicas[index] = Replica(
            self._home, self.name, index, record, self._starts, self.notify
        )
        return self.replicas[index]

    def _members(self) -> list["WorkloadRunner"]:
        return [self._everybody[name] for name in sorted(self._index.members.get(self.name, ()))]

    async def _reroute(self) -> None:
        async with self._routing:
            await self._router.set(self.routes())
            await self._unroute(keep=self.routes())

    def _fronts(self, endpoint: Address, side_ports: dict[str, int]) -> dict[str, Listener]:
        serving = [self] if self.record.workload else self._members()
        replicas = [replica for runner in serving for replica in runner.replicas.values()]
        served, asleep = self.record.served, self.record.asleep
        hold = asleep or any(runner.desired for runner in serving)
        own = Listener(
            endpoint,
            tuple(r.address for r in replicas if r.address and not asleep),
            hold,
            sleeps=served.sleeps,
            asleep=asleep,
            route=served.route,
        )
        routes = {self.name: own}
        for name, port in side_ports.items():
            backends = [b for r in replicas if not r.record.retiring for b in r.backends(name)]
            routes[f"{self.name}/{name}"] = Listener(
                Address(endpoint.host, port), tuple(backends), hold
            )
        return routes

    async def _keep_converging(self) -> None:
        while True:
            await self._changed.wait()
            self._changed.clear()
            try:
                await self._converge()
            except (HangarError, OSError) as error:
                logging.warning("%s: %s; trying again", self.name, error)
                asyncio.get_running_loop().call_later(1, self._changed.set)

    def _step(self) -> None:
        if workload := self.record.workload:
            steps = rollout.next_steps(self.desired, workload.strategy, self._progress())
            for index in steps.retire:
                self.replicas[index].store(retiring=True)
                self.notify()
            for _ in range(steps.start):
                self._create_replica(workload)
                self.notify()
        for replica in self.replicas.values():
            if replica.address and not replica.record.has_served:
                replica.store(has_served=True)
            is_next = replica.record.standby and not replica.record.retiring
            if is_next and not self._must_wait(replica.record.template):
                replica.store(standby=False)

    def _progress(self) -> list[ReplicaStatus]:
        """Without a standby's new kinds of client, such as kwok, which need an open gate."""
        acting = {n for r in self.replicas.values() if not r.record.standby for n in r.runners}
        statuses = []
        for status in self.status().replicas:
            runners = self.replicas[status.index].runners
            known = (
                c for c in status.components if c.name in acting or not runners[c.name].is_standby
            )
            statuses.append(replace(status, components=tuple(known)))
        return statuses

    def _must_wait(self, template: Template) -> bool:
        """Whether controllers from that template would act beside others, with no election."""
        acting = [r.record.template for r in self.replicas.values() if not r.record.standby]
        return any(template.exclusive or other.exclusive for other in acting)

    async def _converge(self) -> None:
        try:
            self._step()
        finally:  # Also with a full disk, what there is must run, and be routed to.
            await self._carry_out()

    async def _carry_out(self) -> None:
        workload = self.record.workload
        leaving = [r for r in self.replicas.values() if r.record.retiring]
        for replica in self.replicas.values():
            for runner in replica.runners.values():
                runner.let_yield(bool(workload and workload.yields and workload.replicas))
            if not replica.record.retiring:
                replica.start()
        # Unroute before stopping, so that no new connection meets a server on its way out.
        await self._reroute()
        if workload and (group := self._everybody.get(workload.group or "")):
            await group._reroute()
        for replica in self.replicas.values():
            if self._gate_name(replica) in self._router.errors and not replica.lost_a_port:
                replica.lost_a_port = True
                self.notify()
        for replica in leaving:
            if replica.index in self.replicas and replica.index not in self._leaving:
                self._leaving.add(replica.index)
                self._spawn(asyncio.create_task(self._retire(replica)))

    def _create_replica(self, workload: Workload) -> None:
        chosen = {
            port.name: port.number if port.fixed else self._index.allocate(self.name)
            for component in workload.template.components
            for port in component.ports
        }
        if workload.template.serving_port and not workload.group:
            chosen[GATE] = self._index.allocate(self.name)
        index = next(i for i in itertools.count() if i not in self.replicas)
        standby = self._must_wait(workload.template)
        record = records.ReplicaRecord(workload.template, chosen, standby=standby)
        records.save(self._directory / str(index), record)
        self._add(index, record)
        logging.info("%s: starting replica %d", self.name, index)

    async def _retire(self, replica: Replica) -> None:
        await replica.stop()
        records.discard(replica.directory)
        del self.replicas[replica.index]
        self._leaving.remove(replica.index)
        logging.info("%s: retired replica %d", self.name, replica.index)
        self.notify()
        await self._router.remove(self._gate_name(replica))
