import os
import shutil
import sys
import tempfile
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


@pytest.fixture
def run_root():
    """Podman takes no path of more than 50 characters for it."""
    with tempfile.TemporaryDirectory() as path:
        yield path


@pytest.mark.timeout(900)
def test_it_builds_an_image_that_runs(tmp_path, run_root):
    """On a base made of local files, and with no network."""
    require(os.geteuid() == 0 and shutil.which("podman"), "root and podman")
    wheels = tmp_path / "wheels"
    pinned = ["--constraint", CHECKOUT / "constraints.txt"]
    everything = f"{CHECKOUT}[all]"
    run(sys.executable, "-m", "pip", "download", "-d", wheels, *pinned, "hatchling", everything)
    podman = [
        "unshare",
        "--net",
        "--mount",
        "podman",
        f"--root={tmp_path}/graph",
        f"--runroot={run_root}",
    ]
    podman += [
        f"--tmpdir={tmp_path}/tmp",
        "--storage-driver=vfs",
        "--events-backend=none",
        "--cgroup-manager=cgroupfs",
    ]
    run(*podman, "load", "-i", python_image.base("localhost/python:test", tmp_path / "base.tar"))
    build = [*podman, "build", "--isolation=chroot", "--pull=never", "--layers=false"]
    (wheels / "pip.conf").write_text("[global]\nno-index = true\nfind-links = /wheels\n")
    offline = [f"--volume={wheels}:/wheels", f"--volume={wheels}/pip.conf:/etc/pip.conf"]
    run(*build, *offline, "--build-arg=BASE=localhost/python:test", "-t", "hangar:test", CHECKOUT)
    (context := tmp_path / "check").mkdir()
    (context / "Dockerfile").write_text(CHECK)
    assert "kind: CustomResourceDefinition" in run(*build, context)
