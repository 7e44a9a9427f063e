import os

import pytest

from hangar._helper.image_cache import store


@pytest.fixture(autouse=True)
def directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def keep(content, claimed=None):
    digest = store.digest_of(claimed or content)
    assert b"".join(store.keep(digest, [content[:1], content[1:]])) == content
    return store.blob(digest)


def test_only_what_matches_its_digest_is_kept(tmp_path):
    assert keep(b"layer").read_bytes() == b"layer"
    assert not keep(b"forged", b"other").exists() and not keep(b"cut", b"cut short").exists()
    assert not list(tmp_path.glob("v1/drafts/*"))


def test_what_was_used_longest_ago_goes_first():
    blobs = [keep(bytes([number]) * 10) for number in range(3)]
    for blob, used in zip(blobs, (2, 1, 3), strict=True):
        os.utime(blob, (used, used))
    store.evict(25)
    assert [blob.exists() for blob in blobs] == [True, False, True]
