"""What a user of kubectl or kind types first."""

import runpy
from pathlib import Path

import pytest
import yaml

from hangar._kube import models
from hangar._kube.verbs import Request

from harness import tenant_manifest


def kubeconfig(hangar):
    return yaml.safe_load(Path(hangar.env["KUBECONFIG"]).read_text())


def test_a_day_with_a_cluster_and_its_clone(hangar):
    hangar("create", "habit")
    for arguments in (["get", "ns", "-A"], ["--", "get", "ns"], ["-o", "name", "get", "ns"]):
        assert "kube-public" in hangar("kubectl", "habit", *arguments).stdout
    assert "kubectl controls" in hangar("kubectl", "habit", "-h").stdout

    hangar("clone", "habit", "habit-copy")
    assert kubeconfig(hangar)["current-context"] == "hangar-habit"
    assert "hangar-habit-copy" in [entry["name"] for entry in kubeconfig(hangar)["contexts"]]
    hangar("use", "habit-copy")
    assert kubeconfig(hangar)["current-context"] == "hangar-habit-copy"

    def servers():
        its = (pids for role, pids in hangar.processes().items() if ".default.habit/" in role)
        return {pid for pids in its for pid in pids}

    before = servers()
    hangar("restart", "habit")
    assert before and not before & servers()

    assert "Did you mean habit?" in hangar("delete", "hangar-habit").stderr
    assert "Did you mean habit?" in hangar("describe", "habbit", status=2).stderr
    hangar("delete", "habit", "habit-copy", "--purge")
    assert not (hangar.tenant("habit") or hangar.tenant("habit-copy"))


def test_deleting_all_keeps_to_one_namespace_and_begins_only_if_none_is_protected(hangar):
    hangar.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "habits"}})
    protected = {"kubehangar.io/protected": "true"}
    for name, marks in {"outside": None, "habits/a": None, "habits/b": protected}.items():
        hangar.put(tenant_manifest(name, annotations=marks))
    assert "protected" in hangar("delete", "--all", "-n", "habits", status=2).stderr
    assert hangar.tenant("habits/a")
    hangar.hub_kubectl("annotate", "-n", "habits", "tcp/b", "kubehangar.io/protected-")
    hangar("delete", "--all", "-n", "habits", "--purge")
    assert not (hangar.tenant("habits/a") or hangar.tenant("habits/b")) and hangar.tenant(
        "outside"
    )
    hangar.drop("outside")


@pytest.mark.parametrize(
    ("typed", "hint"),
    [
        ("status", "'describe'"),
        ("get clusters", "'list'"),
        ("tsak", "No such command 'tsak'.\n"),
        ("create --name dev", "as an argument"),
        ("create dev --image kindest/node", "--kubernetes-version"),
        ("describe dev -n team", "namespace/name"),
        ("delete", "or --all"),
    ],
)
def test_another_tools_words_get_the_right_hint(fresh, typed, hint):
    assert hint in fresh(*typed.split(), status=2).stderr


def test_version_and_help_need_no_hub(fresh):
    assert "Kubernetes 1." in fresh("version").stdout
    assert fresh("help", "etcd").stdout == fresh("etcd", "--help").stdout


def test_the_models_are_those_of_the_api_server(hangar):
    generate = runpy.run_path(Path(__file__).parents[2] / "hack/generate_models.py")["generate"]
    definitions = hangar.hub.send(Request("GET", "/openapi/v2"))["definitions"]
    assert generate(definitions) == Path(models.__file__).read_text()
