import errno
import os
import subprocess
import sys
from pathlib import Path

import pytest

from hangar._support.files import write_private


def test_a_write_that_fails_leaves_the_old_file_and_no_draft(tmp_path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "full")

    write_private(path := tmp_path / "file", b"old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="full"):
        write_private(path, b"new")
    assert {file.name: file.read_bytes() for file in tmp_path.iterdir()} == {"file": b"old"}


def test_the_manager_goes_on_when_its_log_takes_nothing():
    program = """if True:
        import logging
        from hangar._support import daemon, logs
        daemon.prepare()
        logs.as_json()
        for level in ("info", "warning", "exception"):
            getattr(logging.getLogger(), level)("words")
        print("goes on")"""
    with Path("/dev/full").open("w") as full:
        done = subprocess.run([sys.executable, "-c", program], stdout=subprocess.PIPE, stderr=full)
    assert done.stdout == b"goes on\n"
