"""One pass over an EtcdCluster, from its spec to its status."""

import time
from dataclasses import replace

from hangar._api import names
from hangar._api.etcd.cluster import Observed
from hangar._controllers.etcd import (
    changes,
    datastore,
    health,
    members,
    quorum,
    recovery,
    teardown,
    upkeep,
)
from hangar._controllers.etcd.context import EtcdContext, cluster_key_of
from hangar._controllers.etcd.credentials import Credentials
from hangar._controllers.etcd.run import Run
from hangar._kube.objects import Object, beside, dig, is_deleting, labels_of
from hangar._kube.queue import WorkQueue
from hangar._plan.etcd import status, versions
from hangar._plan.etcd.cluster import OPERATOR, cluster_of_member
from hangar._plan.etcd.datastore import isolation
from hangar._support.errors import NotReady, Stalled, Waiting
from hangar._workload import Tool

CHECK_SECONDS = 10

_SETTLE_SECONDS = 10


class EtcdClusterController:
    def __init__(self, context: EtcdContext) -> None:
        self.queue = WorkQueue("etcdcluster", self.reconcile)
        self._context = context
        context.shared.wake(self.queue.add, context.clusters)
        context.shared.wake(self.queue.add, context.members, cluster_key_of)
        for informer in (context.snapshots, context.defrags):
            informer.listeners.append(self._on_chore)
        context.secrets.listeners.append(self._on_secret)
        context.runtime.listeners.append(self.on_workload)

    def _on_chore(self, before: Object, after: Object) -> None:
        if dig(before, "status.phase") != dig(after, "status.phase"):
            self.queue.add(cluster_key_of(before or after))

    def _on_secret(self, before: Object, after: Object) -> None:
        if name := labels_of(secret := before or after).get(names.ETCD_CLUSTER_LABEL):
            self.queue.add(beside(secret, name))

    def on_workload(self, name: str) -> None:
        kind, key = name.partition(".")[0], names.key_in(name)
        if kind == "etcd":
            self.queue.add(key)
        elif kind == "member" or (kind == "task" and key.endswith("-restore")):
            self.queue.add(cluster_of_member(key.removesuffix("-restore")))

    async def reconcile(self, key: str) -> float | None:
        context, finalizer = self._context, names.ETCD_CLUSTER_FINALIZER
        resource = context.clusters.get(key)
        if resource and not is_deleting(resource):
            resource = await context.shared.set_finalizer(
                context.clusters, resource, finalizer, present=True
            )
        if finalizer not in dig(resource, "metadata.finalizers", []):
            await teardown.sweep(context, key)
            return None

        run, obstacle = Run(context, resource), None
        try:
            with context.shared.hub_refusals():
                if is_deleting(resource) and await teardown.may_go(run):
                    await teardown.finish(run)
                    return None
                await _converge(run)
        except NotReady as error:
            obstacle = error
        if run.roster_changed:
            obstacle = obstacle or Waiting("Progressing", "Noting a change among the members.")
            run.again_within.append(0)
        finished = status.finish(run.cluster, run.status, run.findings, obstacle, run.complaints)
        await context.shared.report(context.clusters, resource, finished)
        problems = filter(None, [obstacle, *run.complaints])
        retries = [problem.retry_after for problem in problems if problem.retry_after is not None]
        return min([CHECK_SECONDS, *run.again_within, *retries])


def _accept(run: Run) -> None:
    """The spec becomes the target, except for a version that members cannot go to."""
    cluster, running = run.cluster, run.status.get("version")
    wanted = cluster.spec.version
    try:
        if objection := running and versions.objection(running, wanted):
            raise Stalled("VersionRefused", objection)
        # etcd takes some seconds to agree on the minor version that all members have reached.
        rising = running and not versions.same_minor(running, wanted)
        if rising and run.observer.minor_reached_at + _SETTLE_SECONDS > time.monotonic():
            raise Waiting("Progressing", "Waiting for the last upgrade to settle.", retry_after=1)
        run.context.runtime.prepare(names.workload("etcd", cluster.key), [Tool("etcd", wanted)])
    except NotReady as complaint:
        if not (wanted := dig(run.status, "observed.version") or running or ""):
            raise
        run.complaints.append(complaint)
    target = Observed.model_validate(cluster.resource["spec"] | {"version": wanted})
    run.status["observed"] = target.model_dump(by_alias=True, exclude_none=True)
    run.cluster = replace(cluster, target=target)


async def _prepare(run: Run) -> None:
    """Everything up to running the members that the roster has."""
    if not run.roster:
        await members.adopt(run)
    _accept(run)
    cluster = run.cluster
    run.status.setdefault(
        "clusterToken", f"{cluster.key}-{cluster.resource['metadata']['uid']}".replace("/", "-")
    )
    if not run.roster and cluster.target.replicas:
        if cluster.spec.bootstrap.restore:
            await recovery.begin(run)
        else:
            run.enlist("Seed")
    if run.roster_changed:
        raise Waiting("WaitingForSeed", "Making the first member.")
    await members.seat(run)
    await Credentials(run).ensure()
    if OPERATOR in run.in_use:
        run.status["clientSecretName"] = cluster.secret_name(OPERATOR)
    with run.complaining():
        password = await run.context.password(cluster)
        run.password = password.data["password"] if password else None
    await members.project(run, halted=recovery.halts_members(run))


async def _converge(run: Run) -> None:
    await _prepare(run)
    await health.survey(run)
    seen = [health.assess(run, name) for name, s in run.seats.items() if s.state != "Restoring"]
    await health.report(run, seen)
    await members.clear_away(run, restoring=recovery.is_running(run))
    quorate = bool(run.survey.listing)
    run.observer.lasted("no quorum", not (quorate or run.paused))
    absence = None if quorate else _stopped(run) if run.paused else quorum.obstacle(run, seen)
    run.findings |= status.availability(seen, absence)

    if recovery.is_running(run):
        run.observer.steady = False
        raise await recovery.advance(run)
    await recovery.begin(run, absence)
    if quorate:
        await changes.found(run)
    try:
        pending = await changes.advance(run, seen) or absence
    except NotReady as refusal:
        pending = refusal
    run.observer.steady = pending is None
    if (pending is None or run.paused) and run.observer.settled_with != run.in_use:
        run.observer.settled_with = run.in_use
        raise Waiting("Progressing", "Checking the certificates.", retry_after=0)
    if quorate:
        await _tend(run)
    if pending:
        raise pending
    for entry in run.roster:
        if not members.is_routed(entry):
            doing = "be erased" if entry["state"] == "Retired" else "take clients"
            raise Waiting(
                "Progressing", f"Waiting for {entry['name']} to {doing}.", retry_after=0.2
            )


def _stopped(run: Run) -> Waiting:
    if any(run.workload(name).replicas for name in run.seats):
        return Waiting("Stopping", "Waiting for the last member to stop.", retry_after=1)
    return Waiting(names.STOPPED, "It has no replicas. The data is kept.")


async def _tend(run: Run) -> None:
    run.findings[names.ISOLATED] = isolation(run.cluster, run.in_use, run.status)
    if not is_deleting(run.cluster.resource):
        with run.complaining():
            await datastore.ensure(run)
    with run.complaining():
        await upkeep.keep_schedule(run)
    if run.survey.alarm("CORRUPT"):
        raise Stalled("Corrupt", "etcd has raised a CORRUPT alarm. See `hangar etcd alarm list`.")
    if run.observer.steady:
        await upkeep.make_room(run)
