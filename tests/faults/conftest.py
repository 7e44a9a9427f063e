import pytest

from harness.campaign.world import built


def pytest_addoption(parser):
    parser.addoption("--faults", type=int, default=10, help="The campaign's length.")
    parser.addoption("--seed", type=int, default=1)


@pytest.fixture(scope="session")
def world(tmp_path_factory):
    with built(tmp_path_factory.mktemp("faults")) as made:
        yield made
