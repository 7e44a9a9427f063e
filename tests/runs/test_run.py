import json
import os
import signal

import psutil
import pytest

from hangar._kube.objects import CONFIG_MAP, NAMESPACE, dig, is_deleting

from harness import eventually, tenant_manifest
from harness.etcd import ExternalEtcd
from harness.etcd_cluster import etcd_manifest
from harness.names import POOL, TENANT

WAITING = ("sh", "-c", "sleep 999 & touch running; wait")


def stack(project, *resources):
    return project.write("stack.yaml", "\n---\n".join(map(json.dumps, resources)))


def test_the_command_gets_a_cluster_and_its_status_is_passed_on(project):
    script = (
        'kubectl create configmap mine; echo "$USE_EXISTING_CLUSTER $HANGAR_TENANT"; cat; exit 7'
    )
    script = f"sleep 999 & {script}"  # It would hold the pipes open, if it were left.
    done = project("run", "--", "sh", "-c", script, status=7, input="from stdin")
    assert done.stdout == "configmap/mine created\ntrue run\nfrom stdin"
    bundle = project.directory / "hangar-diagnostics"
    assert "name: mine" in (bundle / "resources/tenant.default.run/configmaps.yaml").read_text()
    assert not (project.workspaces() or project.home.exists() or project.kubeconfig.exists())


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        (["--", "no-such-program"], 127, "no program no-such-program"),
        (["--fresh", "true"], 2, "go with --name"),
        (["-f", "missing.yaml", "true"], 2, "Cannot read missing.yaml"),
        (["--controllers=-serviceaccount", "true"], 2, "Leave it on"),
        (["--out", "/dev/null", "true"], 2, "not a directory"),
    ],
)
def test_bad_usage_starts_nothing(project, arguments, status, words):
    assert words in (refusal := project("run", *arguments, status=status).stderr)
    assert "Starting the hub" not in refusal


def test_a_stack_that_cannot_start_is_explained_and_the_command_not_run(project):
    tls = {"client": {"builtIn": {}}, "peer": {"secretRef": {"name": "lost-peers"}}}
    store = etcd_manifest("db", 1, version="3.4.16", dataStore={}, tls=tls)
    file = stack(project, tenant_manifest("t", 1, dataStore="db"), store)
    errors = project("run", "-f", file, "--out=why", "--", "touch", "ran", status=1).stderr
    assert "Root cause: Secret default/lost-peers: It does not exist." in errors
    assert "lost-peers" in (project.directory / "why/diagnosis.txt").read_text().splitlines()[0]
    assert not (project.directory / "ran").exists()


def test_nothing_outlives_a_killed_run_even_in_an_outside_datastore(project, tmp_path_factory):
    (etcd := ExternalEtcd(project, tmp_path_factory.mktemp("etcd"))).start()
    try:
        file = stack(
            project,
            tenant_manifest("t", 1, dataStore="far"),
            etcd.manifest("far"),
        )
        with project.start("run", "-f", file, "--", *WAITING) as process:
            eventually((project.directory / "running").exists, 120)
            assert etcd.keys("/")
            process.kill()
            project.await_nothing_left()
        assert not etcd.keys("/")
    finally:
        etcd.stop()


def test_the_next_run_clears_up_after_one_whose_keeper_died_too(project):
    with project.start("run", "--", *WAITING) as process:
        eventually((project.directory / "running").exists, 120)
        (keeper,) = (
            p for p in psutil.Process(process.pid).children() if "keeper" in str(p.cmdline())
        )
        keeper.kill()
        process.kill()
        process.wait()
        (abandoned,) = project.workspaces()
        with project.start("run", "--", "true") as second:
            eventually(lambda: not abandoned.exists())
            second.terminate()
            assert second.wait() == 128 + signal.SIGTERM


def test_in_a_hub_that_stays_only_what_it_made_goes(project, hangar):
    project.env["HANGAR_HOME"] = str(hangar.home)
    hangar.apply(POOL.new("default/warm", spec={"size": 1}), note := CONFIG_MAP.new("default/old"))
    file = stack(project, note, CONFIG_MAP.new("default/new"), NAMESPACE.new("shared"))
    with project.start("run", "--pool=warm", "-f", file, "--", *WAITING) as process:
        eventually((project.directory / "running").exists)
        (claimed,) = hangar.hub.items(TENANT, labelSelector="kubehangar.io/expires-after-seconds")
        hangar.put(tenant_manifest("shared/somebodys"))
        process.kill()
        project.await_nothing_left()
    assert not is_deleting(hangar.hub.get(NAMESPACE, "shared"))
    assert not hangar.tenant(claimed["metadata"]["name"])
    assert hangar.hub.get(CONFIG_MAP, "default/old") and not hangar.hub.get(
        CONFIG_MAP, "default/new"
    )

    file = stack(project, POOL.new("default/warm", spec={"size": 9}))
    refusal = project("run", "--hub", hangar.hub_kubeconfig, "-f", file, "true", status=2).stderr
    assert "Pool warm exists in this hub" in refusal


def test_the_last_run_on_a_named_stack_stops_it(project, hangar):
    project.env["HANGAR_HOME"] = str(hangar.home)
    named = ("run", "--name=dev", "-f", stack(project, tenant_manifest("dev", 1)))

    def state():
        return dig(hangar.tenant("dev"), "status.kubernetesResources.version.status")

    with project.start(*named, "--", "sh", "-c", "touch running; exec sleep 999") as first:
        eventually((project.directory / "running").exists, 120)
        project(*named, "--", "kubectl", "create", "configmap", "note")
        assert "Another run is using" in project(*named, "--fresh", "true", status=2).stderr
        assert state() == "Ready"
        os.kill(first.pid, signal.SIGTERM)
        assert first.wait() == 128 + signal.SIGTERM
    assert state() == "Sleeping"
    project("run", "--name=dev", "--keep-running", "kubectl", "get", "configmap", "note")
    assert state() == "Ready"
    project(*named, "--fresh", "--", "kubectl", "get", "configmap", "note", status=1)

    kept = stack(project, tenant_manifest("dev2", dataStoreSchema="precious"))
    refusal = project("run", "--hub", hangar.hub_kubeconfig, "-f", kept, "true", status=2).stderr
    assert "may hold kept data" in refusal
