"""The user's own kubeconfig: which hub it names, and what becomes of tenants' contexts in it."""

import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from hangar import BadInput, Cluster, Hub
from hangar._kube.objects import CONFIG_MAP, key_of

from harness import tenant_manifest
from harness.home import Hangar
from harness.names import TENANT


class User(Hangar):
    """Has a kubeconfig in which the context `work` is the shared hub."""

    def __init__(self, directory, hangar):
        super().__init__(directory)
        self.env = hangar.env | {"KUBECONFIG": str(self.kubeconfig)}
        self.config = lambda *words: subprocess.check_output(
            [hangar.tool("kubectl"), "config", *words], env=self.env, text=True
        )
        config = yaml.safe_load(hangar.hub_kubeconfig.read_text())
        config["contexts"][0]["name"] = config["current-context"] = "work"
        self.kubeconfig.write_text(yaml.safe_dump(config))

    def switch_to_another_cluster(self, hangar):
        config = yaml.safe_load(self.kubeconfig.read_text())
        other = yaml.safe_load(hangar("kubeconfig", "demo").stdout)
        other["contexts"][0]["name"] = config["current-context"] = "other"
        for section in ("clusters", "users", "contexts"):
            config[section] += other[section]
        self.kubeconfig.write_text(yaml.safe_dump(config))

    def context(self, name):
        return yaml.safe_load(self.config("view", "--minify", "--raw", f"--context={name}"))


@pytest.fixture
def user(hangar, tmp_path):
    return User(tmp_path, hangar)


def test_with_several_clusters_the_hub_must_be_chosen(hangar, user):
    hangar.put(tenant_manifest("t"))
    user.switch_to_another_cluster(hangar)
    user.env["HANGAR_HUB"] = str(user.kubeconfig)
    for command in ("delete t", "manager", "etcd delete e", "run true"):
        refusal = user(*command.split(), status=2).stderr
        assert "work, other" in refusal and "--hub-context" in refusal
    assert "complete context lost" in user("list", "--hub-context=lost", status=2).stderr
    printed = yaml.safe_load(user("kubeconfig", "--hub-context=work").stdout)
    assert [len(printed[section]) for section in ("clusters", "users", "contexts")] == [1, 1, 1]

    user.env["HANGAR_HUB_CONTEXT"] = "work"
    assert f"The hub is {hangar.hub.server} (" in user("delete", "t").stderr
    assert not hangar.tenant("t")
    user.env["HANGAR_HUB"] = ""
    assert "its kubeconfig is not" in user("delete", "demo", status=2).stderr


def test_hangars_own_switch_leaves_the_hub_as_it_was(hangar, user):
    user("create", "t", "--replicas=0")
    assert user.config("current-context") == "hangar-t\n"
    assert ", context work)" in user("delete", "t", "--hub", user.kubeconfig).stderr
    assert not hangar.tenant("t")


def test_kubectls_plugin_changes_nothing_by_the_current_context(hangar, user):
    user.switch_to_another_cluster(hangar)
    user.program = Path(sys.executable).with_name("kubectl-etcd")
    assert "has no kind EtcdCluster" in user("list", status=1).stderr
    assert "several contexts" in user("delete", "e", status=2).stderr
    assert hangar.hub.server in user("delete", "e", "--context=work").stderr


def test_a_switch_moves_neither_the_library_nor_its_cleaning_up(hangar, user):
    hangar.put(tenant_manifest("t"))
    with Hub(user.kubeconfig) as hub:
        temporary = hub.create(controllers="none")
        user.switch_to_another_cluster(hangar)
        assert temporary.name in hub.kubectl("get", TENANT.plural)
        assert Cluster(hub.env["KUBECONFIG"]).get("tenant/t")
    assert not hangar.tenant(temporary.name)
    with pytest.raises(BadInput, match="several contexts"):
        Hub(user.kubeconfig)
    with Hub(user.kubeconfig, context="work") as hub:
        assert "t" in hub.tenants()


def test_a_switch_moves_neither_a_runs_command_nor_its_cleaning_up(hangar, user):
    user.switch_to_another_cluster(hangar)
    (file := user.directory / "stack.yaml").write_text(
        yaml.safe_dump(CONFIG_MAP.new("default/of-the-run"))
    )
    script = f"{hangar.tool('kubectl')} get configmap of-the-run && {user.program} list"
    aim = ("--hub", user.kubeconfig, "--hub-context=work")
    assert "demo" in user("run", *aim, "-f", file, "--", "sh", "-c", script).stdout
    assert "default/of-the-run" not in map(key_of, hangar.hub.items(CONFIG_MAP))


def test_destructive_commands_name_the_embedded_hub(hangar):
    hangar.put(tenant_manifest("t"))
    for command in ("stop t", "create t --fresh --replicas=0 --no-merge", "delete t"):
        assert f"The hub is the embedded one in {hangar.home}." in hangar(*command.split()).stderr


def test_a_context_and_its_namespace_outlast_create_and_fresh(hangar, user):
    user("create", "t", "--replicas=0")
    user.config("set-context", "hangar-t", "--namespace=mine")
    for flags in ([], ["--fresh"]):
        user("create", "t", "--replicas=0", *flags)
        assert user.context("hangar-t")["contexts"][0]["context"]["namespace"] == "mine"

    before = user.kubeconfig.read_text()
    user("create", "t", "--replicas=0", "--fresh", "--no-merge")
    assert user.kubeconfig.read_text() == before

    (file := user.directory / "stack.yaml").write_text(yaml.safe_dump(tenant_manifest("t")))
    user("run", "--name=t", "--fresh", "-f", file, "true")
    wanted = yaml.safe_load(user("kubeconfig", "t").stdout)
    assert user.context("hangar-t")["users"] == wanted["users"]
    assert user.config("current-context") == "hangar-t\n"
    user("delete", "t")
    assert user.config("get-contexts", "-o=name") == "work\n"
