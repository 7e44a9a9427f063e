"""These tests run as root, in a process of their own, which they cut off from the network."""

import pytest

from harness import sandbox
from harness.home import temporary_home


@pytest.fixture(scope="session")
def sandbox_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("sandbox")


@pytest.fixture(scope="session", autouse=True)
def outside(request, sandbox_directory):
    """The words that run a command on the outside host."""
    sandbox.prepare(sandbox_directory, *sandbox.tools_of(request.session))
    with sandbox.services(sandbox_directory) as there:
        yield there


@pytest.fixture(scope="module")
def hangar(tmp_path_factory):
    before = sandbox.host_state()
    with temporary_home(tmp_path_factory.mktemp("nodes")) as home:
        yield home
    assert sandbox.host_state() == before
