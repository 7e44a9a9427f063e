from contextlib import ExitStack

from harness.etcd_writer import EtcdWriter


def test_no_write_waits_for_etcds_time_out_while_leadership_moves(etcd):
    """A write that a follower forwards meanwhile is dropped, and gets no answer for 7 s."""
    leader = etcd.create(3).leader
    leaders_id = int(etcd.member(leader)["status"]["memberID"], 16)
    with ExitStack() as stack:
        writers = [stack.enter_context(EtcdWriter(etcd, pause=0)) for _ in range(6)]
        etcd.change(options={"snapshotCount": 20000})
        for writer in writers:
            writer.wait_for_more()
    assert etcd.leader != leader
    assert max(writer.longest_stall for writer in writers) < 5
    # That moment is short, so check also that no write went through a follower just before it.
    assert {writer.last_member[min(writer.last_member)] for writer in writers} == {leaders_id}
