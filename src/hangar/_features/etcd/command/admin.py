"""The subcommands that talk to etcd itself."""

import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import click

from hangar._api.common import Reference
from hangar._client import output, waiting
from hangar._command import options
from hangar._command.options import Command
from hangar._features.etcd.command import scope
from hangar._features.etcd.command.members import Members, chosen_cluster, with_members
from hangar._features.etcd.resource.defrag import DefragRule, EtcdDefrag, EtcdDefragSpec
from hangar._kube.model import ObjectMeta
from hangar._kube.objects import Object
from hangar._storage.etcd.admin import alarm_name, hex_id
from hangar._storage.etcd.connection import explained
from hangar._storage.etcd.snapshots import Verifier
from hangar._storage.stores import Directory
from hangar._support.errors import BadInput, HangarError

_SNAPSHOT_SECONDS = 1800


def _talking(command: Command) -> Command:
    return scope.of_members(options.output(command))


def _cell(value: object) -> object:
    if isinstance(value, list):
        return ",".join(value) or "-"
    return "-" if value in (None, "") else str(value).lower() if isinstance(value, bool) else value


def _show(rows: Sequence[Object], form: str | None, if_none: str = "") -> None:
    if form:
        output.show_data(rows, form)
    elif rows:
        fields = list(
            dict.fromkeys(field for row in sorted(rows, key=len, reverse=True) for field in row)
        )
        head = [re.sub("(?<=[a-z])(?=[A-Z])", " ", field).upper() for field in fields]
        output.show_table([head, *([_cell(row.get(field)) for field in fields] for row in rows)])
    else:
        output.say(if_none)


def _tell(result: Object, form: str | None, sentence: str) -> None:
    if form:
        output.show_data(result, form)
    else:
        output.show(sentence.format(**result))


@click.command()
@_talking
def status(form: str | None) -> None:
    """Show the state of a member, or of each."""

    async def of(members: Members, name: str) -> Object:

        try:
            with explained(name):
                answer = await (await members.connect(name)).status(5)
        except HangarError as error:
            if len(members.names) == 1:
                raise
            return {"name": name, "errors": [str(error)]}
        return {
            "name": name,
            "member": hex_id(answer.header.member_id),
            "version": answer.version,
            "dbSize": answer.dbSize,
            "inUse": answer.dbSizeInUse,
            "leader": hex_id(answer.leader),
            "revision": answer.header.revision,
            "raftIndex": answer.raftIndex,
            "appliedIndex": answer.raftAppliedIndex,
            "learner": answer.isLearner,
            "errors": list(answer.errors),
        }

    async def work(members: Members) -> list[Object]:
        rows = [await of(members, name) for name in members.names]
        members.check_tunnels()
        return rows

    _show(rows := with_members(work), form)
    if not all("member" in row for row in rows):
        raise HangarError("Not every member answers. See `hangar etcd list`.")


def _row(member: Any) -> Object:
    return {
        "id": hex_id(member.ID),
        "hostname": member.name,
        "peerUrls": list(member.peerURLs),
        "clientUrls": list(member.clientURLs),
        "learner": member.isLearner,
    }


@click.command("members")
@_talking
def list_members(form: str | None) -> None:
    """List the members as etcd has them."""

    async def work(members: Members) -> list[Any]:
        return await (await members.first()).members()

    _show([_row(member) for member in with_members(work)], form)


@click.command()
@_talking
@options.timeout
def defrag(form: str | None) -> None:
    """Defragment the member that --pod names, or else each member in turn."""

    async def work(members: Members) -> Object:
        before = (await (admin := await members.first()).status()).dbSize
        await admin.defragment()
        after = (await admin.status()).dbSize
        return {"name": members.names[0], "dbSizeBefore": before, "dbSizeAfter": after}

    if scope.given("pod"):
        return _show([with_members(work)], form)

    session = scope.session()
    cluster = chosen_cluster(session)
    spec = EtcdDefragSpec(Reference(cluster.name), DefragRule(all=True), 3600)
    made = session.hub.write(
        EtcdDefrag(ObjectMeta.of(f"{cluster.key}-{os.urandom(3).hex()}"), spec)
    )
    done = waiting.until_settled(session, EtcdDefrag, made.key).status.members
    rows = [
        {"name": m.name, "dbSizeBefore": m.db_size_before, "dbSizeAfter": m.db_size_after}
        for m in done
    ]
    return _show(rows, form)


@click.command()
@_talking
def compact(form: str | None) -> None:
    """Drop the history up to the present revision."""

    async def work(members: Members) -> Object:
        return {"revision": await (await members.first()).compact()}

    _tell(with_members(work), form, "Compacted up to revision {revision}.")


@click.group()
@scope.of_members
def alarm() -> None:
    """Show or clear alarms."""


def _alarms(alarms: list[Any]) -> list[Object]:

    return [{"member": hex_id(one.memberID), "alarm": alarm_name(one)} for one in alarms]


@alarm.command("list")
@_talking
def list_alarms(form: str | None) -> None:
    """Show the alarms."""

    async def work(members: Members) -> list[Object]:
        return _alarms(await (await members.first()).alarms())

    _show(with_members(work), form, "There is no alarm.")


@alarm.command()
@_talking
def disarm(form: str | None) -> None:
    """Clear the alarms, and show which they were."""

    async def work(members: Members) -> list[Object]:
        return _alarms(await (await members.first()).disarm())

    _show(with_members(work), form, "There was no alarm.")


@click.command()
@_talking
def forfeit_leadership(form: str | None) -> None:
    """Have the leader hand over to another voter."""

    async def work(members: Members) -> Object:
        admin = await members.first(leader=True)
        answer, listing = await admin.status(), await admin.members()
        if answer.leader != answer.header.member_id:
            raise HangarError("That member is not the leader. Choose it, or use --cluster.")
        heirs = [m for m in listing if answer.leader != m.ID and m.name and not m.isLearner]
        if not heirs:
            raise HangarError("There is no other voter. Add a member first.")
        await admin.move_leader(heirs[0].ID)
        return _row(heirs[0])

    _tell(with_members(work), form, "{hostname} ({id}) leads now.")


def _remove(is_it: Callable[[Any], bool], which: str, form: str | None) -> None:
    async def work(members: Members) -> Object:
        admin = await members.first()
        listing = await admin.members()
        if not (found := next(filter(is_it, listing), None)):
            raise BadInput(f"etcd has no member {which}. See `hangar etcd members`.")
        # One that removes itself can stop before it has answered.
        others = [m.name for m in listing if m.name and m is not found and not m.isLearner]
        members.names = [*others, *members.names]
        admin = await members.first()
        await admin.remove(found.ID)
        return _row(found)

    _tell(with_members(work), form, "Removed the member {id}.")


@click.command()
@_talking
def leave(form: str | None) -> None:
    """Remove the member that --pod names. An EtcdCluster replaces it."""
    if not (name := (scope.given("pod") or "").rpartition("/")[2]):
        raise BadInput("Name the member with --pod.")
    _remove(lambda member: member.name == name, name, form)


@click.command()
@click.argument("member_id", metavar="ID")
@_talking
def remove_member(member_id: str, form: str | None) -> None:
    """Remove a member by its hexadecimal ID. An EtcdCluster replaces its own."""
    if not re.fullmatch("(0x)?[0-9a-fA-F]{1,16}", member_id):
        raise BadInput(f"{member_id[:40]!r} is not a hexadecimal ID. See `hangar etcd members`.")
    _remove(lambda member: int(member_id, 16) == member.ID, member_id, form)


@click.command()
@click.argument("url")
@_talking
def add_member(url: str, form: str | None) -> None:
    """Add a voter with this peer URL, which you then run yourself.

    It counts for quorum at once. To grow an EtcdCluster, raise its replicas instead.
    """

    async def work(members: Members) -> Object:
        return _row(await (await members.first()).add(url.split(","), learner=False))

    _tell(with_members(work), form, "Added the member {id}.")


@click.command()
@click.argument("path", type=click.Path(dir_okay=False, path_type=Path))
@_talking
def snapshot(path: Path, form: str | None) -> None:
    """Save a verified snapshot to a new file on this machine."""
    if path.exists() or path.is_symlink():
        raise BadInput(f"{path} exists. Remove it, or choose another name.")

    async def work(members: Members) -> Object:

        admin, verifier = await members.first(), Verifier("What etcd sent")
        await Directory(path.parent).write(
            path.name, verifier.watch(admin.snapshot(_SNAPSHOT_SECONDS))
        )
        return {"path": str(path), "sizeBytes": verifier.size, "checksum": verifier.checksum}

    _tell(
        with_members(work),
        form,
        "Saved {sizeBytes} bytes to {path}, with the checksum {checksum}.",
    )
