"""An ordinary account, with a real sudo."""

import os
import pwd
import shutil
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest

from hangar._binaries.cache import Cache

from harness import eventually, sandbox
from harness.cluster import Cluster, helpers, image_archive, pod
from harness.home import temporary_home

USER = pwd.getpwnam("nobody")


@contextmanager
def covered(target, replacement):
    sandbox.run("mount", "--bind", replacement, target)
    try:
        yield
    finally:
        sandbox.run("umount", target)


@pytest.fixture
def rules(tmp_path):
    (path := tmp_path / "sudoers").touch(0o440)
    with covered("/etc/sudoers", path):
        yield path


@pytest.fixture
def directory():
    """Not tmp_path, which only root can reach."""
    with tempfile.TemporaryDirectory() as path:
        os.chown(path, USER.pw_uid, USER.pw_gid)
        yield Path(path)


@pytest.fixture
def user(directory, rules):
    # It may read everything, as this Python and the cache may be root's.
    reading = [f"--{kind}-caps=+dac_read_search" for kind in ("inh", "ambient")]
    becoming = [
        "setpriv",
        f"--reuid={USER.pw_uid}",
        f"--regid={USER.pw_gid}",
        "--clear-groups",
        *reading,
    ]
    sandbox.run(*becoming, "mkdir", "-p", directory / "cache/v1")
    (directory / "cache/v1/tools").symlink_to(Cache.from_environment().directory / "tools")
    with temporary_home(directory, HANGAR_CACHE=str(directory / "cache")) as hangar:
        hangar.prefix = becoming
        yield hangar


def test_only_the_helper_and_the_nodes_are_roots(user, rules):
    before = sandbox.host_state()
    refusal = user("create", "mine", "--nodes=1", status=1).stderr
    command = f"{sys.executable} -B -P -m hangar._helper {user.home}"
    assert f"run as root: {command}" in refusal
    assert user("list").stdout == ""

    rules.write_text(f"{USER.pw_name} ALL=(root) NOPASSWD: {command}\n")
    user("create", "mine", "--nodes=1")
    user("load", "mine", shutil.copy(image_archive(), user.directory))
    mine = Cluster(user, "mine")
    mine.apply(pod("own", "echo running; sleep 9999"))
    mine.running("own")
    eventually(lambda: mine.kubectl("logs", "own") == "running\n")
    owners = {
        psutil.Process(pid).uids().effective for pids in user.processes().values() for pid in pids
    }
    assert owners == {USER.pw_uid}
    assert [helper.uids().effective for helper in helpers(user)] == [0]
    files = [
        *user.home.rglob("*"),
        *(user.directory / "cache/v1/images").iterdir(),
        user.kubeconfig,
    ]
    assert [path for path in files if path.lstat().st_uid != USER.pw_uid] == []

    # Without root the nodes run on, and say what is needed to manage them again.
    allowed = rules.read_text()
    rules.write_text("")
    helpers(user)[0].kill()
    eventually(lambda: "Nodes need a helper that runs as root" in user("describe", "mine").stdout)
    assert mine.shell("own", "echo still") == "still"
    rules.write_text(allowed)
    assert "Warning" not in user("up").stderr
    user("down")
    user("down", "--purge")
    assert sandbox.host_state() == before
    assert not Path(user.home).exists()


def test_missing_packages_are_named(hangar, tmp_path):
    (nothing := tmp_path / "nothing").mkdir()
    (nothing / "file").touch()
    with covered("/usr/lib/cni", nothing), covered("/usr/sbin/runc", nothing / "file"):
        failure = hangar("create", "lacking", "--nodes=1", status=1).stderr
        assert "run: sudo apt-get install runc containernetworking-plugins\n" in failure
        hangar("create", "plain")
    assert not helpers(hangar)
