"""These tests share the plugin's own hub, or start processes that make theirs."""

import os
import shutil
import sys
import tempfile
from pathlib import Path

import pytest

from hangar._kube.objects import key_of, labels_of

from harness import eventually
from harness.home import Hangar
from harness.names import POOL, TENANT
from harness.project import Project


@pytest.fixture
def hangar(hangar_hub):
    """The command line, on that hub. What the test makes there goes with it."""
    commands = Hangar(Path(hangar_hub.env["HANGAR_HOME"]).parent)
    yield commands
    for pool in commands.hub.items(POOL):
        if "kubehangar.io/temporary" not in labels_of(pool):
            commands.hub.delete(POOL, key_of(pool))

    def delete_the_rest():
        doomed = [
            t for t in commands.hub.items(TENANT) if not key_of(t).startswith("default/test-")
        ]
        return not [commands.hub.delete(TENANT, key_of(tenant)) for tenant in doomed]

    eventually(delete_the_rest)
    for log in commands.home.glob("logs/system.*/*.log"):
        assert "Traceback" not in (text := log.read_text(errors="replace")), text[-5000:]


@pytest.fixture
def project(tmp_path):
    """A directory outside the checkout. Nothing may be left of what runs there."""
    with tempfile.TemporaryDirectory() as scratch:
        path = os.pathsep.join([str(Path(sys.executable).parent), os.defpath])
        made = Project(tmp_path, TMPDIR=scratch, PATH=path, GITHUB_ACTIONS="")
        try:
            yield made
        finally:
            made.env["HANGAR_HOME"] = str(made.home)
            made("down", "--purge")
        made.await_nothing_left()


@pytest.fixture
def example(project):
    """Enters a copy of one of the examples."""

    def enter(name):
        for part in ("examples", "go"):
            shutil.copytree(Path(__file__).parents[2] / part, project.directory / part)
        project.directory /= f"examples/{name}"
        return project

    return enter
