import os
import shutil
import sys
from pathlib import Path

import pytest

from harness import python_image, require
from harness.sandbox import run

CHECKOUT = Path(__file__).parents[2]
CHECK = """
FROM localhost/hangar:test
RUN ["python", "-c", "import os, hangar._manager.cluster; assert os.getuid() == 65532"]
RUN ["hangar", "manifests"]
"""


@pytest.mark.timeout(900)
def test_it_builds_an_image_that_runs(tmp_path):
    """On a base made of local files, and with no network."""
    require(os.geteuid() == 0 and shutil.which("podman"), "root and podman")
    wheels = tmp_path / "wheels"
    pinned = ["--constraint", CHECKOUT / "constraints.txt"]
    run(sys.executable, "-m", "pip", "download", "-d", wheels, *pinned, "hatchling", CHECKOUT)
    podman = [
        "unshare",
        "--net",
        "--mount",
        "podman",
        f"--root={tmp_path}/graph",
        f"--runroot={tmp_path}/run",
    ]
    podman += [
        f"--tmpdir={tmp_path}/tmp",
        "--storage-driver=vfs",
        "--events-backend=none",
        "--cgroup-manager=cgroupfs",
    ]
    run(*podman, "load", "-i", python_image.base("localhost/python:test", tmp_path / "base.tar"))
    build = [*podman, "build", "--isolation=chroot", "--pull=never", "--layers=false"]
    offline = [
        "--env=PIP_NO_INDEX=1",
        "--env=PIP_FIND_LINKS=/wheels",
        f"--volume={wheels}:/wheels",
    ]
    run(*build, *offline, "--build-arg=BASE=localhost/python:test", "-t", "hangar:test", CHECKOUT)
    (context := tmp_path / "check").mkdir()
    (context / "Dockerfile").write_text(CHECK)
    assert "kind: CustomResourceDefinition" in run(*build, context)
