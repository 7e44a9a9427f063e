"""Runs guest.py on a kernel that has what this machine's may lack."""

import os
import sys
from pathlib import Path

from hangar._binaries.cache import Cache
from hangar._helper.needs import PATH

from harness import sandbox, virtual_machine


def test_nodes_work_with_cgroup_v2_and_ipvs(tmp_path):
    sandbox.fetch(tmp_path)
    guest = str(Path(__file__).with_name("guest.py"))
    command = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", "-o", "timeout=0", guest]
    command += ["--color=no", "--tb=short"]
    env = {name: value for name, value in os.environ.items() if name.startswith("HANGAR_")}
    env |= {"HANGAR_CACHE": Cache.from_environment().root, "HOME": "/root", "PATH": PATH}
    status, console = virtual_machine.run(tmp_path, command, env)
    assert status == 0 and "1 passed" in console, console[-20000:]
