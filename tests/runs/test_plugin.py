import json
import re
import subprocess

import pytest
import yaml

from hangar._kube.objects import NAMESPACE, dig

from harness import eventually

CRD = """
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: kites.example.com}
spec:
  group: example.com
  scope: Namespaced
  names: {kind: Kite, plural: kites}
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]
"""


def test_it_does_nothing_until_a_fixture_is_used(project):
    project.write(
        "test_plain.py",
        """
        import os, sys

        def test_plain():
            assert "hangar._pytest_plugin.plugin" in sys.modules
            assert "hangar._kube" not in sys.modules
            assert not os.listdir(os.environ["TMPDIR"])
        """,
    )
    assert "1 passed" in project.pytest()
    assert "go with --hangar-name" in project.pytest("--hangar-fresh", status=4)


def test_workers_share_one_hub_and_no_cluster(project):
    project.write("crd.yaml", CRD)
    project.write(
        "test_fresh.py",
        """
        import pytest

        KITE = {"apiVersion": "example.com/v1", "kind": "Kite", "metadata": {"name": "red"}}

        @pytest.mark.parametrize("number", range(4))
        def test_fresh(hangar_fresh_cluster, hangar_hub, worker_id, number):
            assert hangar_fresh_cluster.find("kites") == []
            hangar_fresh_cluster.apply(KITE)
            with open("seen", "a") as seen:
                print(worker_id, hangar_hub.kubeconfig, hangar_fresh_cluster.name, file=seen)
        """,
    )
    assert "4 passed" in project.pytest("-n2", "--hangar-apply=crd.yaml", "--hangar-warm=1")
    lines = map(str.split, (project.directory / "seen").read_text().splitlines())
    assert [len(set(column)) for column in zip(*lines, strict=True)] == [2, 1, 4]
    assert not project.workspaces()


def test_a_failed_test_has_its_diagnosis_and_may_keep_its_cluster(project):
    project.write(
        "test_web.py",
        """
        def test_web(hangar_factory):
            cluster = hangar_factory(controllers=["deployment", "replicaset"])
            pod = {"metadata": {"labels": {"a": "b"}}}
            pod["spec"] = {"containers": [{"name": "c", "image": "none"}]}
            spec = {"selector": {"matchLabels": {"a": "b"}}, "template": pod}
            web = {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "web"}}
            cluster.apply(web | {"spec": spec})
            cluster.wait("pods", "condition=PodScheduled=False", selector="a=b")
            cluster.wait("deployment/web", timeout=0)

        def test_typo(hangar_factory):
            hangar_factory(node=1)
        """,
    )
    output = project.pytest("--hangar-keep-failed", "--hangar-diagnostics=evidence", status=1)
    try:
        assert re.search("Root cause in tenant .*: Pod default/web-.*no nodes available", output)
        assert "Hangar: There is no setting node." in output
        assert list(project.directory.glob("evidence/*test_web-*/*/resources/*/pods.yaml"))
        (kubeconfig,) = re.findall(r"Kept .*test_web: KUBECONFIG=(\S+)", output)
        project("wait", "--kubeconfig", kubeconfig, "deployment/web", "--for=create")
    finally:
        removal = re.findall("Remove them with: (.*)", output)[0]
        subprocess.run(removal, shell=True, env=project.env, check=True)


@pytest.mark.parametrize("flags", [[], ["-n2"]], ids=["alone", "xdist"])
def test_nothing_outlives_a_killed_pytest(project, flags):
    project.write(
        "test_long.py",
        """
        import pathlib, subprocess

        def test_long(hangar_fresh_cluster):
            operator = subprocess.Popen(["sleep", "999"], env=hangar_fresh_cluster.env)
            pathlib.Path("running").touch()
            operator.wait()
        """,
    )
    with project.start_pytest(*flags) as process:
        eventually((project.directory / "running").exists, 120)
        assert any("kube-scheduler" in words[0] for words in project.descendants())
        process.kill()
        project.await_nothing_left()


def test_a_named_cluster_is_stopped_and_resumed(project, hangar):
    project.env["HANGAR_HOME"] = str(hangar.home)
    project.write(
        "test_count.py",
        """
        def test_count(hangar_cluster, hangar_namespace):
            notes = len(hangar_cluster.find("configmaps", selector="note"))
            hangar_cluster.kubectl("create", "configmap", f"note-{notes}")
            hangar_cluster.kubectl("label", "configmap", f"note-{notes}", "note=")
            print(f"found {notes} notes")
        """,
    )

    def run(*flags):
        found = re.findall("found (.) notes", project.pytest("-s", "--hangar-name=dev", *flags))
        return found, dig(hangar.tenant("dev"), "status.kubernetesResources.version.status")

    assert run() == (["0"], "Sleeping")
    assert run("--hangar-keep-running") == (["1"], "Ready")
    assert run("--hangar-fresh") == (["0"], "Sleeping")


def test_an_existing_cluster_needs_no_hub_and_keeps_no_namespace(project, hangar, hangar_cluster):
    project.write(
        "test_there.py",
        """
        import glob, os

        def test_There_is_a_namespace(hangar_namespace):
            assert hangar_namespace.namespace.startswith("test-there-is-a-namespace-")
            hangar_namespace.kubectl("create", "configmap", "mine")
            assert hangar_namespace.get("cm/mine")["metadata"]["namespace"] != "default"
            assert not glob.glob(os.environ["TMPDIR"] + "/*/home")
        """,
    )
    assert "1 passed" in project.pytest(f"--hangar-kubeconfig={hangar_cluster.kubeconfig}")
    project.env |= {
        "KUBECONFIG": str(hangar_cluster.kubeconfig),
        "USE_EXISTING_CLUSTER": "true",
    }
    assert "1 passed" in project.pytest()
    client = hangar.client(hangar_cluster.name)
    eventually(lambda: not [n for n in client.items(NAMESPACE) if "there" in str(n["metadata"])])


def test_a_context_switch_does_not_move_the_remaining_tests(project, hangar, hangar_cluster):
    ours, others = (
        yaml.safe_load(path.read_text())
        for path in (hangar_cluster.kubeconfig, hangar.hub_kubeconfig)
    )
    both = ours | {part: ours[part] + others[part] for part in ("clusters", "users", "contexts")}
    project.kubeconfig.write_text(yaml.safe_dump(both))
    project.write("switched", json.dumps(both | {"current-context": others["current-context"]}))
    project.write(
        "test_it.py",
        """
        import os

        def test_switch(hangar_cluster):
            os.replace("switched", os.environ["KUBECONFIG"])

        def test_afterwards(hangar_cluster, hangar_namespace):
            assert repr(hangar_namespace) == repr(hangar_cluster)
        """,
    )
    assert "2 passed" in project.pytest(f"--hangar-kubeconfig={project.kubeconfig}")
