"""Options, hooks and fixtures. Until a fixture is used, next to nothing is imported."""

import os
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from hangar._client.temporary.layout import new_directory

if TYPE_CHECKING:
    from hangar import Client, Cluster, Hub, Tenant
    from hangar._pytest_plugin.clusters import Clusters

_SHARED = pytest.StashKey[tuple[str, int]]()
"""The run's workspace, and the process that owns it."""
_CLUSTERS = pytest.StashKey["Clusters"]()
_USED = pytest.StashKey[list["Cluster"]]()
_FAILED = pytest.StashKey[bool]()
_HAS_BEGUN = pytest.StashKey[bool]()
"""Whether a test is past its wider fixtures, and has not come to its teardown."""
_LAST_WORDS = pytest.StashKey[list[str]]()


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("hangar", "real Kubernetes clusters").addoption
    add(
        "--hangar-kubernetes-version",
        metavar="V",
        help="A minor or a full version, such as 1.33 or 1.33.4.",
    )
    add("--hangar-nodes", type=int, metavar="N", help="Real nodes. They need root.")
    add(
        "--hangar-controllers",
        metavar="NAME,..",
        help="The controllers to run. Write -NAME to run all but that one, or write none.",
    )
    add(
        "--hangar-simulated-nodes",
        type=int,
        metavar="N",
        help="Simulated nodes. They need no root.",
    )
    for setting in ("resources", "labels", "zones", "taints"):
        add(f"--hangar-simulated-{setting}", metavar="ITEM,..", help=f"Their {setting}.")
    add("--hangar-service-account", metavar="NS/NAME", help="Whose rights hangar_client has.")
    add(
        "--hangar-chaos",
        nargs="?",
        type=int,
        const=int.from_bytes(os.urandom(2)),
        metavar="SEED",
        help="Have hangar_client meet the faults of a real API server.",
    )
    add(
        "--hangar-webhooks",
        nargs="?",
        type=int,
        const=0,
        metavar="PORT",
        help="Lead the applied webhooks to this machine, by default to a free port.",
    )
    add("--hangar-apply", action="append", metavar="PATH", help="Manifests for every cluster.")
    add("--hangar-warm", type=int, metavar="N", help="How many fresh clusters to start ahead.")
    add("--hangar-pool", metavar="NAME", help="Claim clusters from this Pool of your own hub.")
    add("--hangar-kubeconfig", metavar="PATH", help="Use this cluster as hangar_cluster.")
    add(
        "--hangar-name", metavar="NAME", help="Resume this tenant as hangar_cluster, then stop it."
    )
    add("--hangar-keep-running", action="store_true", help="With --hangar-name, do not stop it.")
    add("--hangar-fresh", action="store_true", help="With --hangar-name, first delete it.")
    add("--hangar-keep-failed", action="store_true", help="Leave failed tests' clusters running.")
    add("--hangar-diagnostics", metavar="DIR", help="Write a bundle there for each failed test.")
    parser.addini("hangar_apply", "Manifests for every cluster.", type="paths")
    parser.addini("hangar_service_account", "Whose rights hangar_client has, as NS/NAME.")
    parser.addini("hangar_webhooks", "Lead the applied webhooks to this machine.", type="bool")
    parser.addini(
        "hangar_finalizer_timeout",
        "Seconds that the end of hangar_namespace waits for finalizers.",
        type="float",
        default=2.0,
    )


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        "hangar(kubernetes_version, nodes, simulated_nodes, ..): for hangar_fresh_cluster",
    )
    given = config.option
    if not given.hangar_name and (given.hangar_fresh or given.hangar_keep_running):
        raise pytest.UsageError("--hangar-fresh and --hangar-keep-running go with --hangar-name.")
    if given.hangar_name and given.hangar_kubeconfig:
        raise pytest.UsageError("Give --hangar-name or --hangar-kubeconfig, not both.")
    if given.hangar_warm not in (None, *range(101)):
        raise pytest.UsageError("--hangar-warm takes 0 to 100.")
    settings = given.hangar_kubernetes_version, given.hangar_nodes, given.hangar_controllers
    if given.hangar_pool and any([*settings, given.hangar_simulated_nodes]):
        raise pytest.UsageError("With --hangar-pool, the Pool says what the clusters are like.")
    own = str(new_directory()), os.getpid()
    config.stash[_SHARED] = getattr(config, "workerinput", {}).get("hangar", own)
    # A worker reads the options again, and would draw a seed of its own.
    given.hangar_chaos = getattr(config, "workerinput", {}).get("hangar_chaos", given.hangar_chaos)


@pytest.hookimpl(optionalhook=True)
def pytest_configure_node(node: Any) -> None:
    node.workerinput["hangar"] = node.config.stash[_SHARED]
    node.workerinput["hangar_chaos"] = node.config.option.hangar_chaos


def _clusters(request: pytest.FixtureRequest) -> "Clusters":
    if _CLUSTERS not in (stash := request.config.stash):
        from hangar._pytest_plugin.clusters import Clusters

        stash[_CLUSTERS] = Clusters(request.session, *stash[_SHARED])
    return stash[_CLUSTERS]


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item: pytest.Item) -> None:
    if _CLUSTERS in item.config.stash:
        item.config.stash[_CLUSTERS].begin_test()
    for marker in item.iter_markers("hangar"):
        if marker.args:
            pytest.fail("Write @pytest.mark.hangar(kubernetes_version=...).", pytrace=False)
        used = set(getattr(item, "fixturenames", ()))
        if "hangar_cluster" in used and "hangar_fresh_cluster" not in used:
            pytest.fail("@pytest.mark.hangar is for hangar_fresh_cluster alone.", pytrace=False)


def _begin(item: pytest.Item) -> None:
    stash = item.config.stash
    if _CLUSTERS in stash and not stash.get(_HAS_BEGUN, False):
        stash[_HAS_BEGUN] = True
        clean = "hangar_clean_cluster" in getattr(item, "fixturenames", ())
        stash[_CLUSTERS].before_test(clean=clean)


@pytest.hookimpl(wrapper=True)
def pytest_fixture_setup(
    fixturedef: "pytest.FixtureDef[Any]", request: Any
) -> Generator[None, Any, Any]:
    """Tells hangar_clean_cluster which changes to the cluster are a test's own."""
    stash = request.config.stash

    def announce() -> None:
        if _CLUSTERS in stash and not stash.get(_HAS_BEGUN, False):
            stash[_CLUSTERS].before_wider_fixture()

    try:
        _begin(request.node) if fixturedef.scope == "function" else announce()
    except BaseException as error:
        # As for the fixture's own failure, or pytest would never run its finalizers.
        fixturedef.cached_result = (
            None,
            fixturedef.cache_key(request),
            (error, error.__traceback__),
        )
        raise
    value = yield
    if fixturedef.scope not in ("function", "session"):
        request.addfinalizer(announce)
    return value


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_call(item: pytest.Item) -> None:
    _begin(item)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_teardown(item: pytest.Item) -> None:
    item.config.stash[_HAS_BEGUN] = False


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(
    item: pytest.Item, call: pytest.CallInfo[None]
) -> Generator[None, Any, Any]:
    report = yield
    clusters = item.config.stash.get(_CLUSTERS, None)
    if clusters and report.failed and report.when != "teardown":
        item.stash[_FAILED] = True
        report.sections += clusters.explain(item, item.stash.get(_USED, []), call)
    return report


@pytest.hookimpl(trylast=True)
def pytest_sessionfinish(session: pytest.Session) -> None:
    stash = session.config.stash
    if _CLUSTERS in stash:
        stash[_CLUSTERS].close()
    directory, owner = stash[_SHARED]
    if owner == os.getpid() and Path(directory).exists():
        from hangar._pytest_plugin.clusters import finish

        stash[_LAST_WORDS] = finish(directory, stash.get(_CLUSTERS, None))


def pytest_terminal_summary(terminalreporter: Any, config: pytest.Config) -> None:
    lines = config.stash.get(_LAST_WORDS, [])
    if (seed := config.option.hangar_chaos) is not None:
        lines = [*lines, f"Repeat this chaos with --hangar-chaos={seed}."]
    if lines:
        terminalreporter.section("hangar")
        terminalreporter.line("\n".join(lines))


@contextmanager
def _lending(request: pytest.FixtureRequest) -> Iterator[Callable[[Any], Any]]:
    """Gives a function that notes a cluster as this test's."""
    clusters, lent = _clusters(request), []

    def lend(cluster: Any) -> Any:
        lent.append(cluster)
        request.node.stash.setdefault(_USED, []).append(cluster)
        return cluster

    yield lend
    if not (request.node.stash.get(_FAILED, False) and request.config.option.hangar_keep_failed):
        for cluster in lent:
            clusters.discard(cluster)


@pytest.fixture(scope="session")
def hangar_hub(request: pytest.FixtureRequest) -> "Hub":
    """The hangar.Hub of this run, which all of xdist's workers share."""
    return _clusters(request).hub


@pytest.fixture(scope="session")
def hangar_cluster(request: pytest.FixtureRequest) -> "Cluster":
    """A hangar.Cluster for all the tests of this process."""
    return _clusters(request).shared


@pytest.fixture(scope="session")
def hangar_client(request: pytest.FixtureRequest, hangar_cluster: "Cluster") -> "Client":
    """hangar_cluster as the program under test is to see it, with its own rights and faults."""
    return _clusters(request).client


@pytest.fixture
def hangar_clean_cluster(hangar_cluster: "Tenant") -> "Tenant":
    """hangar_cluster, reset to its state after --hangar-apply and the fixtures of wider scope."""
    return hangar_cluster


@pytest.fixture
def hangar_namespace(
    request: pytest.FixtureRequest, hangar_cluster: "Cluster"
) -> Iterator["Cluster"]:
    """hangar_cluster, aimed at a new namespace of this test's own."""
    with _lending(request) as lend:
        yield lend(_clusters(request).namespace(request.node.name))


@pytest.fixture
def hangar_fresh_cluster(request: pytest.FixtureRequest) -> Iterator["Tenant"]:
    """A hangar.Tenant that no other test has used, or will."""
    settings: dict[str, Any] = {}
    for marker in request.node.iter_markers("hangar"):
        settings = {**marker.kwargs, **settings}
    with _lending(request) as lend:
        yield lend(_clusters(request).fresh(**settings))


@pytest.fixture
def hangar_factory(request: pytest.FixtureRequest) -> Iterator[Callable[..., "Tenant"]]:
    """Makes fresh clusters for this test. It takes the settings of the marker `hangar`."""
    with _lending(request) as lend:
        yield lambda **settings: lend(_clusters(request).fresh(**settings))
