import asyncio
import random

import pytest
import zstandard

from hangar._features.backup import archive
from hangar._storage.keyspace import Record
from hangar._support.errors import BadInput

MANIFEST = archive.Manifest("tenant", "a/b", "now", 7, "/p", {"a": 1}, secrets={"ca": {"k": b"v"}})
RECORDS = [Record(b"a", b""), Record(b"b/\xff", b"secret words", 60)]


async def stream(*items):
    for item in items:
        yield item


def written(records=RECORDS, passphrase=None):
    async def write():
        chunks = archive.Writer("id", passphrase).stream(MANIFEST, stream(records, []))
        return b"".join([chunk async for chunk in chunks])

    return asyncio.run(write())


def read(content, passphrase=None):
    async def work():
        chunks = stream(*(content[at : at + 4099] for at in range(0, len(content), 4099)))
        manifest = await (reader := archive.Reader("it", chunks, passphrase)).open()
        return manifest, [record async for page in reader.pages() for record in page]

    return asyncio.run(work())


@pytest.mark.parametrize("passphrase", [None, b"words"])
@pytest.mark.parametrize("count", [0, 3000])
def test_it_gives_back_what_it_was_given(count, passphrase):
    records = [Record(b"%d" % n, random.Random(n).randbytes(1000), n) for n in range(count)]
    assert read(written(records, passphrase), passphrase) == (MANIFEST, records)


def test_every_cut_addition_and_flipped_bit_is_refused():
    whole = written()
    flipped = (
        whole[:at] + bytes([whole[at] ^ 1 << bit]) + whole[at + 1 :]
        for at in range(len(whole))
        for bit in (0, 7)
    )
    for spoilt in (*(whole[:end] for end in range(len(whole))), *flipped, whole + b"\0"):
        with pytest.raises(BadInput):
            read(spoilt)


def test_an_encrypted_one_shows_nothing():
    locked = written(passphrase=b"words")
    assert b"secret words" in written() and b"secret words" not in locked and b"a/b" not in locked
    with pytest.raises(BadInput, match="passphrase is wrong"):
        read(locked, b"other")


def test_a_frame_that_unpacks_to_too_much_is_refused():
    frame = zstandard.compress(bytes(2**26))
    with pytest.raises(BadInput, match="32 MiB"):
        read(b"hangar-archive 1 id plain\n" + len(frame).to_bytes(4) + frame)
