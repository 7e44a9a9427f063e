import os
import re
import shutil
import subprocess
from pathlib import Path

from hangar._binaries import conda
from hangar._binaries.cache import Cache

from harness import require

CHECKOUT = Path(__file__).parents[2]


def install(name, directory):
    conda.install(Cache.from_environment(), name, directory / name)
    return directory / name / "bin" / name


def test_the_operator(example):
    assert "2 passed" in example("operator").pytest()


def test_chaos_finds_the_duplicate_again_with_its_seed_and_none_once_that_is_mended(example):
    project = example("kopf")
    assert "2 passed" in project.pytest()

    def under_chaos(name, status):
        return project("run", "--chaos=1", "--", "pytest", "-k", name, status=status)

    runs = [under_chaos("naive", 1) for _ in range(2)]
    (failure,) = {re.search(r"Order naive-\d+ has 2 invoices", run.stdout)[0] for run in runs}
    for run in runs:
        assert "create configmaps default: carried out, but the answer is lost" in run.stderr
        assert "Repeat this chaos with --chaos=1." in run.stderr
    assert failure in project.pytest("--hangar-chaos=1", "-k", "naive", status=1)
    assert "the answer is lost" in under_chaos("careful", 0).stderr


def test_the_sharded_stack(example):
    done = example("sharded")("run", "-f", "stack.yaml", "--", "./check.sh")
    assert done.stdout.endswith("The order is for a kite.\n")


def test_the_tiltfile(example, tmp_path):
    project, tilt = example("tilt"), install("tilt", tmp_path)
    project("tools", "fetch")
    # Tilt calls its makers' servers, so it gets no route.
    unshare = ["unshare", "--net", *["--map-root-user"] * (os.geteuid() != 0)]
    require(subprocess.run([*unshare, "true"]).returncode == 0, "network namespaces")
    lo = shutil.which("ip", path=f"{os.defpath}:/usr/sbin")
    project.prefix = [*unshare, "sh", "-c", f'{lo} link set lo up && exec "$@"', "-"]
    private = "env", f"HOME={tmp_path}", "TILT_DISABLE_ANALYTICS=1", "DOCKER_HOST=unix:///none"
    output = project("run", "--", *private, tilt, "ci", "--port=0", "--timeout=3m").stdout
    assert ".data.text is Hello, Tilt!" in output and "SUCCESS" in output


def test_the_workflows_pass_actionlint(tmp_path):
    workflows = list(CHECKOUT.glob(".github/workflows/*"))
    done = subprocess.run(
        [install("actionlint", tmp_path), *workflows], capture_output=True, text=True
    )
    assert len(workflows) == 2 and (done.returncode, done.stdout) == (0, "")
