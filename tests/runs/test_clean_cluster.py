SUITE = """
import subprocess, time
import pytest

def note(name):
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}}

def names(cluster):
    return {one["metadata"]["name"] for one in cluster.find("configmaps")} - {"kube-root-ca.crt"}

@pytest.fixture(scope="session")
def operator(hangar_cluster, tmp_path_factory):
    hangar_cluster.apply(note("session"))
    hangar_cluster.kubectl("version")
    with (log := tmp_path_factory.mktemp("operator") / "log").open("w") as file:
        watch = [KUBECTL, "get", "configmaps", "--watch", "--output-watch-events"]
        with subprocess.Popen(watch, env=hangar_cluster.env, stdout=file) as process:
            while "session" not in log.read_text():
                time.sleep(0.05)
            yield log
            assert process.poll() is None
            process.kill()

@pytest.fixture
def own(hangar_cluster):
    hangar_cluster.apply(note("own"))

def test_shares(hangar_cluster):
    hangar_cluster.apply(note("left"))

def test_first(hangar_clean_cluster):
    assert names(hangar_clean_cluster) == {"applied"}
    hangar_clean_cluster.apply(note("left"))

@pytest.mark.parametrize("number", range(3))
def test_with_a_later_session_fixture(own, hangar_clean_cluster, operator, number):
    assert names(hangar_clean_cluster) == {"applied", "session", "own"}
    hangar_clean_cluster.remove("configmap/applied")
    while operator.read_text().count("DELETED") < 2 * number + 1:
        time.sleep(0.05)

class TestWider:
    @pytest.fixture(scope="class", autouse=True)
    def wider(self, hangar_cluster):
        hangar_cluster.apply(note("class"))
        yield
        hangar_cluster.remove("configmap/class")

    @pytest.mark.parametrize("number", range(2))
    def test_inside(self, hangar_clean_cluster, number):
        assert names(hangar_clean_cluster) == {"applied", "session", "class"}
        hangar_clean_cluster.apply(note("left"))

def test_last(hangar_clean_cluster):
    assert names(hangar_clean_cluster) == {"applied", "session"}
    hangar_clean_cluster.apply(note("left"))
"""


def write_suite(project):
    project.write("applied.yaml", "{apiVersion: v1, kind: ConfigMap, metadata: {name: applied}}")
    project.write("test_clean.py", f"KUBECTL = {project.tool('kubectl')!r}\n{SUITE}")


def test_each_test_has_what_wider_fixtures_have_made_and_nothing_of_other_tests(project):
    write_suite(project)
    assert "8 passed" in project.pytest("--hangar-apply=applied.yaml", "--timeout=120")


def test_a_named_tenant_is_left_clean_and_an_existing_cluster_is_refused(project):
    write_suite(project)
    flags = "--hangar-name=dev", "--hangar-keep-running", "--hangar-apply=applied.yaml"
    assert "1 passed" in project.pytest(*flags, "-k", "test_first")
    assert "left" not in project("kubectl", "dev", "get", "configmaps").stdout
    assert not project("checkpoint", "dev", "--list").stdout
    project.write("dev.yaml", project("kubeconfig", "dev").stdout)
    said = project.pytest(
        "--hangar-kubeconfig=dev.yaml", "-k", "test_first or test_last", status=1
    )
    assert "2 errors" in said and "needs a tenant to itself" in said and "Traceback" not in said
