"""Looking after etcd itself: its members, alarms and space."""

from contextlib import suppress
from typing import Any

from aetcd import rpc

from hangar._storage.etcd.connection import CALL_SECONDS, Connection
from hangar._storage.etcd.errors import Compacted

DEFRAG_SECONDS = 900


def hex_id(number: int) -> str:
    return f"{number:016x}"


class Admin(Connection):
    async def status(self, seconds: float = CALL_SECONDS) -> Any:
        return await self.call("maintenance.Status", rpc.StatusRequest(), seconds)

    async def members(self, *, agreed: bool = False, seconds: float = CALL_SECONDS) -> list[Any]:
        """With `agreed`, as a quorum has them. etcd 3.4 ignores that."""
        request = rpc.MemberListRequest(linearizable=agreed)
        return list((await self.call("cluster.MemberList", request, seconds)).members)

    async def add(self, peer_urls: list[str], *, learner: bool) -> Any:
        request = rpc.MemberAddRequest(peerURLs=peer_urls, isLearner=learner)
        return (await self.call("cluster.MemberAdd", request)).member

    async def promote(self, member_id: int) -> None:
        await self.call("cluster.MemberPromote", rpc.MemberPromoteRequest(ID=member_id))

    async def remove(self, member_id: int) -> None:
        await self.call("cluster.MemberRemove", rpc.MemberRemoveRequest(ID=member_id))

    async def move_leader(self, member_id: int) -> None:
        """Only the leader can."""
        await self.call("maintenance.MoveLeader", rpc.MoveLeaderRequest(targetID=member_id))

    async def defragment(self) -> None:
        await self.call("maintenance.Defragment", rpc.DefragmentRequest(), DEFRAG_SECONDS)

    async def compact(self) -> int:
        revision = await self.revision()
        request = rpc.CompactionRequest(revision=revision, physical=True)
        with suppress(Compacted):
            await self.call("kv.Compact", request, DEFRAG_SECONDS)
        return revision

    async def alarms(self) -> list[Any]:
        request = rpc.AlarmRequest(action=rpc.AlarmRequest.GET)
        return list((await self.call("maintenance.Alarm", request)).alarms)

    async def disarm(self, only: str | None = None) -> list[Any]:
        raised = [alarm for alarm in await self.alarms() if only in (None, alarm_name(alarm))]
        for alarm in raised:
            request = rpc.AlarmRequest(
                action=rpc.AlarmRequest.DEACTIVATE, memberID=alarm.memberID, alarm=alarm.alarm
            )
            await self.call("maintenance.Alarm", request)
        return raised


def alarm_name(alarm: Any) -> str:
    return str(rpc.AlarmType.Name(alarm.alarm))
