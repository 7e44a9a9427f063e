"""Founds a cluster on given data: a snapshot, or the disk of a member that has survived.

The data goes into a new member. The old ones give way only once that has succeeded, and are
erased only once it serves.
"""

from hangar._api.etcd.cluster import Recovery
from hangar._controllers.etcd import quorum
from hangar._controllers.etcd.run import Run
from hangar._kube.objects import dig
from hangar._plan.etcd import tasks, versions
from hangar._support import clock
from hangar._support.errors import NotReady, Stalled, Waiting

_BOOTSTRAP = "(bootstrap)"
_RETRY_SECONDS = 30


def is_running(run: Run) -> bool:
    return bool(dig(run.status, "recovery.phase") == "Running")


def _asked(run: Run) -> Recovery | None:
    spec = run.cluster.spec
    if not spec.bootstrap.restore or len(run.named("Restoring")) < len(run.roster):
        return spec.recovery
    given = spec.bootstrap.restore.model_dump(by_alias=True)
    return Recovery.model_validate(given | {"id": _BOOTSTRAP, "clusterID": ""})


def halts_members(run: Run) -> bool:
    """The survivor's disk must be at rest, and the others must not regain quorum meanwhile."""
    asked = _asked(run)
    return is_running(run) and bool(asked and asked.from_member)


def _objection(run: Run, asked: Recovery, obstacle: NotReady | None) -> str | None:
    if asked.cluster_id != run.status.get("clusterID", ""):
        return f"It is meant for the cluster {asked.cluster_id!r}; see status.clusterID."
    if not asked.from_member:
        return None
    if not (run.named("Restored") or (obstacle and obstacle.reason == quorum.LOST)):
        return "Quorum is not lost, so there is nothing to recover from."
    if asked.from_member in run.doomed_claims:
        return (
            f"The claim data-{asked.from_member} is being deleted, and would go with its pod. "
            "Copy the volume, and put the copy under that name."
        )
    if asked.from_member in run.named("Member") and run.entry(asked.from_member).get("dataLost"):
        return f"{asked.from_member} has lost its data. Choose another member."
    if asked.from_member not in run.named("Member", "Leaving", "Retired"):
        return f"{asked.from_member!r} is not a member; see status.members."
    return None


async def _note(run: Run, asked_id: str, phase: str, message: str) -> None:
    run.status["recovery"] = {"id": asked_id, "phase": phase, "message": message}
    await run.tell(f"Recovery{phase}", message, warning=phase == "Failed")
    run.again_within.append(0)


async def begin(run: Run, obstacle: NotReady | None = None) -> None:
    """If that is asked for. `obstacle` says why the cluster has no quorum, if it has none."""
    asked = _asked(run)
    if not asked or is_running(run) or asked.id == dig(run.status, "recovery.id"):
        return
    if objection := _objection(run, asked, obstacle):
        await _note(run, asked.id, "Failed", f"Nothing was recovered. {objection}")
    elif not run.named("Restoring"):
        run.enlist("Restoring")
        origin = asked.source.uri(asked.source.path) if asked.source else asked.from_member
        await _note(run, asked.id, "Running", f"Restoring from {origin}.")


def _revision_of(run: Run, asked: Recovery) -> int:
    """0 if it is not known."""
    if asked.from_member:
        return int(run.entry(asked.from_member).get("revision", 0))
    artifacts = (dig(s, "status.artifact", {}) for s in run.context.snapshots.objects.values())
    alike = [a for a in artifacts if asked.checksum and a.get("checksum") == asked.checksum]
    return int(min((artifact.get("revision", 0) for artifact in alike), default=0))


async def advance(run: Run) -> NotReady:
    """For a recovery that is running. Returns what to report of it."""
    asked, record, runtime = _asked(run), run.status["recovery"], run.context.runtime
    waiting = Waiting("Restoring", record["message"], retry_after=1)
    if not asked or asked.id != record["id"]:
        await _note(run, record["id"], "Failed", "The recovery was withdrawn.")
        return waiting
    if not versions.is_at_least(run.cluster.target.version, versions.RESTORES_FROM):
        return await _fail(
            run, asked, f"It takes etcd {versions.RESTORES_FROM} or newer. Raise spec.version"
        )
    if asked.from_member and run.workload(asked.from_member).replicas:
        return waiting

    (name,) = run.named("Restoring")
    token = f"{run.cluster.key.replace('/', '-')}-{name}-{run.cluster.resource['metadata']['uid']}"
    keys = await run.context.keys_for(run.cluster, asked.source)
    bump = tasks.revision_bump(
        run.status.get("revisionBound"), _revision_of(run, asked), clock.now()
    )
    task = tasks.restore(run.seats[name], asked, token, keys, bump)
    if not (outcome := await runtime.run(task)):
        if hindrance := runtime.status(task.name).failure or runtime.status(task.name).delay:
            return Waiting("Restoring", f"{waiting} {hindrance}", retry_after=1)
        return waiting
    if not outcome.succeeded:
        if run.observer.lasted("restore failed") > _RETRY_SECONDS:
            run.observer.lasted("restore failed", False)
            await runtime.remove(task.name)
        return await _fail(run, asked, outcome.words.removeprefix("Error: ").rstrip("."))
    for entry in run.roster:
        entry.update(state="Restored" if entry["name"] == name else "Retired")
        entry.pop("role", None)
    run.status["clusterToken"] = token
    run.status.pop("authEnabled", None)
    await _note(run, asked.id, "Complete", record["message"].replace("Restoring", "Restored", 1))
    return waiting


async def _fail(run: Run, asked: Recovery, cause: str) -> NotReady:
    """At bootstrap there is nothing to go back to, so that is tried again."""
    message = f"The restore failed, and no member was changed: {cause}."
    if asked.id == _BOOTSTRAP:
        advice = "To name another file, delete the cluster and create it again."
        return Stalled("BootstrapFailed", f"{message} {advice}", retry_after=5)
    run.observer.lasted("restore failed", False)
    await _note(run, asked.id, "Failed", message)
    return Waiting("Restoring", message, retry_after=0)
