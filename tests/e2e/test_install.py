"""What is committed, installed as a new user would: elsewhere, without root, with no cache."""

import os
import pwd
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from harness import require

CHECKOUT = Path(__file__).parents[2]
JOB = """
trap 'venv/bin/hangar down --purge' EXIT
venv/bin/hangar create demo
venv/bin/hangar kubectl demo -- get serviceaccounts
"""
FIRST_TEST = """
mkdir project; cd project
cat > test_first.py <<END
def test_first(hangar_fresh_cluster):
    cluster = hangar_fresh_cluster
    cluster.kubectl("create", "configmap", "note", "--from-literal=from=hangar")
    note = cluster.wait("configmap/note")
    assert note["data"] == {"from": "hangar"}
END
../venv/bin/pytest; ../venv/bin/pytest -n 2
"""
INSTALL = "$PYTHON -m venv venv; venv/bin/pip install -q -c clone/constraints.txt"


@pytest.fixture
def shell():
    """Runs a script in a new home directory that holds a clone."""
    is_root = os.geteuid() == 0
    python = "/usr/bin/python3" if is_root else sys.executable  # Root's may be out of reach.
    require(shutil.which(python) and (CHECKOUT / ".git").exists(), f"{python} and a git checkout")
    user = pwd.getpwnam("nobody") if is_root else pwd.getpwuid(os.getuid())
    with tempfile.TemporaryDirectory() as home:
        subprocess.run(["git", "clone", "-q", "--no-local", CHECKOUT, f"{home}/clone"], check=True)
        subprocess.run(["chown", "-R", f"{user.pw_uid}", home], check=True)
        ours = ("HANGAR_HOME", "HANGAR_CACHE", "HANGAR_HUB", "KUBECONFIG", "XDG_", "MAKE")
        env = {name: value for name, value in os.environ.items() if not name.startswith(ours)}
        env |= {"HOME": home, "PYTHON": python, "PATH": "/usr/bin:/bin"}
        identity = (
            {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": []} if is_root else {}
        )

        def run(script):
            done = subprocess.run(
                ["sh", "-ec", script],
                cwd=home,
                env=env,
                capture_output=True,
                text=True,
                **identity,
            )
            assert done.returncode == 0, done.stdout + done.stderr
            return done.stdout

        yield run


@pytest.mark.timeout(900)
@pytest.mark.parametrize(
    "script",
    [
        pytest.param("make -s -C clone demo", id="make demo"),
        pytest.param(f'{INSTALL} "git+file://$HOME/clone"; rm -rf clone{JOB}', id="git URL"),
    ],
)
def test_the_main_job(shell, script):
    assert any(
        line.split()[:1] in (["default"], ["serviceaccount/default"])
        for line in shell(script).splitlines()
    )


@pytest.mark.timeout(900)
def test_the_release_artifacts_give_a_new_project_its_clusters(shell):
    output = shell(
        f"make -s -C clone dist; ls clone/dist; {INSTALL} clone/dist/*.whl pytest pytest-xdist\n"
        f"rm -rf clone; ({JOB}){FIRST_TEST}"
    )
    assert ".tgz" in output and "\ndefault " in output and output.count(" 1 passed ") == 2
