"""These tests run as root, in a process of their own, which they cut off from the network."""

import pytest

from hangar._binaries.catalog import CONTROL_PLANE, NODE, RELEASES

from harness import sandbox


@pytest.fixture(scope="session", autouse=True)
def outside(tmp_path_factory):
    releases = [release for minor, release in RELEASES.items() if minor >= 34]
    tools = [f"{tool} {one.version}" for one in releases for tool in CONTROL_PLANE + NODE]
    tools += [f"coredns {one.coredns}" for one in releases]
    sandbox.prepare(directory := tmp_path_factory.mktemp("sandbox"), *tools)
    with sandbox.services(directory):
        yield
