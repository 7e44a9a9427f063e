"""These tests run as root, in a process of their own, which they cut off from the network."""

import os
import re
from pathlib import Path

import pytest

from harness import sandbox
from harness.cluster import Cluster
from harness.conformance import images, programs, suite
from harness.home import temporary_home

_outcomes = {}


@pytest.fixture(scope="session")
def built(tmp_path_factory):
    directory = programs.build()
    (scratch := tmp_path_factory.mktemp("sandbox")).chmod(0o755)
    sandbox.fetch(scratch, "kine", "metrics-server")
    images.archive(directory)
    sandbox.prepare(scratch)
    with sandbox.services(scratch):
        yield directory


@pytest.fixture
def hangar(built, tmp_path):
    with temporary_home(tmp_path) as home:
        yield home


@pytest.fixture
def create(hangar, built):
    def two_nodes(*flags):
        hangar("create", "e2e", "--nodes=2", *flags)
        hangar("load", "e2e", images.archive(built))
        return Cluster(hangar, "e2e")

    return two_nodes


@pytest.fixture
def run(hangar, built, request, tmp_path):
    """Runs the suite's tests that have these labels, and fails unless all of them pass."""

    def passed(kubeconfig, labels, focus=""):
        title = re.sub(r"\W+", "-", request.node.name.removeprefix("test_")).strip("-")
        directory = Path(os.environ.get("CONFORMANCE_REPORTS") or tmp_path) / title
        focus = os.environ.get("CONFORMANCE_FOCUS") or focus
        outcome = suite.run(built, kubeconfig, hangar.tool("kubectl"), directory, labels, focus)
        _outcomes[title] = outcome
        assert not outcome.failed, f"see {directory}/output.log"
        return len(outcome.passed)

    return passed


def pytest_terminal_summary(terminalreporter):
    say = terminalreporter.write_line
    if _outcomes:
        say("| Run | Passed | Failed | Not run |\n|---|---|---|---|")
    for title, outcome in _outcomes.items():
        say(f"| {title} | {' | '.join(str(len(part)) for part in outcome)} |")
    for title, outcome in _outcomes.items():
        for verdict, found in (("failed", outcome.failed), ("not run", outcome.skipped)):
            for name, reason in found.items():
                say(f"{title}, {verdict}: {name}: {reason}")
