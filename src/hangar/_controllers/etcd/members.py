"""Makes EtcdMembers, volumes and Workloads what the roster says."""

import re
from collections import defaultdict

from hangar._api import names
from hangar._controllers.etcd.context import EtcdContext
from hangar._controllers.etcd.run import RUNNING, Run
from hangar._kube.objects import Object, controller_of, dig, is_deleting, key_of
from hangar._plan.conditions import Finding
from hangar._plan.etcd import member, pods, tasks
from hangar._plan.etcd.cluster import PORTS, claim_key
from hangar._plan.etcd.member import Seat


async def erase(context: EtcdContext, key: str, *, with_data: bool = True) -> bool:
    """Says whether that is done."""
    runtime = context.runtime
    for workload in (tasks.restore_task(key), names.workload("member", key)):
        if not await runtime.remove(workload):
            return False
    if with_data:
        await runtime.erase_claim(claim_key(key))
    if resource := context.members.get(key):
        finalizer, uid = names.ETCD_MEMBER_FINALIZER, resource["metadata"]["uid"]
        await context.shared.set_finalizer(context.members, resource, finalizer, present=False)
        await context.hub.delete(names.ETCD_MEMBER, key, uid)
    return True


def has_our_finalizer(resource: Object) -> bool:
    return names.ETCD_MEMBER_FINALIZER in dig(resource, "metadata.finalizers", [])


async def adopt(run: Run) -> None:
    """What is left of a cluster whose status is lost, as after a restore of the hub."""
    cluster, found = run.cluster, set()
    for claim in await run.context.runtime.claims(cluster.namespace):
        if match := re.fullmatch(f"data-({cluster.name}-[a-z0-9]{{5}})", claim):
            found.add(match[1])
    for known in run.context.of_cluster(run.context.members, cluster.key):
        if known["spec"]["initialCluster"] and not is_deleting(known):
            found.add(known["metadata"]["name"])
            run.status["clusterToken"] = known["spec"]["clusterToken"]
            run.status["version"] = dig(known, "status.version") or known["spec"]["version"]
    run.roster += [{"name": name, "state": "Member"} for name in sorted(found)]


async def seat(run: Run) -> None:
    """Gives the cluster its endpoint, and each member its addresses."""
    cluster, runtime = run.cluster, run.context.runtime
    voters = 0 if run.paused else sum(map(is_routed, run.roster))
    group = pods.group(cluster, voters)
    run.status["endpoint"] = str(await runtime.expose(group))
    for entry in run.roster:
        if (name := entry["name"]) not in run.named("Retired"):
            addresses = await runtime.locate(group, cluster.member_workload(name), PORTS)
            run.seats[name] = Seat(cluster, name, entry["state"], addresses)


def is_routed(entry: Object) -> bool:
    return bool(entry["state"] == "Member" and entry.get("role") != "Learner")


async def project(run: Run, *, halted: bool) -> None:
    """What is refused for one member does not hold up the others."""
    cluster, runtime = run.cluster, run.context.runtime
    ignored: defaultdict[str, list[str]] = defaultdict(list)
    for name in run.named("Retired"):
        await runtime.stop(cluster.member_workload(name))
    for name, place in run.seats.items():
        with run.complaining(), run.context.shared.hub_refusals():
            if claim := pods.claim(cluster, name):
                state = await runtime.keep_claim(claim)
                run.doomed_claims.update([name] * state.doomed)
                if state.shortfall:
                    ignored[f"Only for new members, as {state.shortfall}"] = ["spec.storage.size"]
            entry, spec = run.entry(name), (await _keep_resource(run, place))["spec"]
            workload = member.workload(
                place,
                spec,
                run.in_use,
                runs=place.state in RUNNING and not (run.paused or halted),
                routed=is_routed(entry),
                leads=entry.get("role") == "Leader",
            )
            if place.state != "Restoring":
                await runtime.remove(tasks.restore_task(cluster.beside(name)))
            await runtime.apply(workload)
            ignored.update(runtime.ignored(workload))
    told = " ".join(f"{why}: {', '.join(paths)}." for why, paths in ignored.items() if paths)
    run.findings[names.FULLY_APPLIED] = (
        Finding(False, "FieldsIgnored", told)
        if told
        else Finding(True, "Applied", "All fields apply.")
    )


def _initial_cluster(run: Run, place: Seat) -> str:
    """A learner gets the present members, as etcd refuses one whose list is out of date.

    A voter gets none, so that it cannot rejoin from an empty disk. Having forgotten what it had
    acknowledged, it could help to elect a leader that lacks those writes.
    """
    if run.entry(place.name).get("role") != "Learner":
        return place.alone
    others = [
        s.alone for s in run.seats.values() if s.state in ("Member", "Leaving") and s != place
    ]
    return ",".join([*others, *run.observer.strangers, place.alone])


async def _is_staying(run: Run) -> bool:
    """The hub is asked, as a deletion may have begun during this pass."""
    now = await run.context.hub.get(names.ETCD_CLUSTER, run.cluster.key)
    return dig(now, "metadata.uid") == run.cluster.resource["metadata"]["uid"] and not is_deleting(
        now
    )


async def _keep_resource(run: Run, place: Seat) -> Object:
    context, current = run.context, run.member(place.name)
    wanted = member.resource(
        place,
        run.status["clusterToken"],
        _initial_cluster(run, place),
        dormant=run.paused,
        was_seed=dig(current, "spec.bootstrap", False),
    )
    if current:
        del wanted["metadata"]["finalizers"]
        if not controller_of(current) and not await _is_staying(run):
            del wanted["metadata"]["ownerReferences"]  # It was orphaned on purpose.
    kept = context.members.remember(
        await context.keep(names.ETCD_MEMBER, current, wanted, exact=True)
    )
    if is_deleting(kept):
        return kept
    return await context.shared.set_finalizer(
        context.members, kept, names.ETCD_MEMBER_FINALIZER, present=True
    )


async def clear_away(run: Run, *, restoring: bool) -> None:
    """Data is erased only if it never ran, or once a quorum has agreed that it is not needed."""
    needless = [] if restoring else run.named("Restoring")
    if run.survey.listing and not run.named("Seed", "Restored"):
        needless += run.named("Retired")
    for name in needless:
        if await erase(run.context, run.cluster.beside(name)):
            run.roster.remove(run.entry(name))
            run.seats.pop(name, None)
    listed = {entry["name"] for entry in run.roster}
    for found in run.context.of_cluster(run.context.members, run.cluster.key):
        stray = found["metadata"]["name"] not in {*listed, *needless}
        if stray and is_deleting(found) and has_our_finalizer(found):
            ours = (
                run.survey.listing and found["spec"]["clusterToken"] == run.status["clusterToken"]
            )
            await erase(run.context, key_of(found), with_data=bool(ours))
