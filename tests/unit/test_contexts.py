from concurrent.futures import ThreadPoolExecutor

import pytest
import yaml

from hangar._api.tenant import Tenant
from hangar._client import contexts
from hangar._kube.kubeconfig import Access
from hangar._kube.model import ObjectMeta
from hangar._support.errors import BadInput

ACCESS = Access("https://127.0.0.1:1", b"ca", b"certificate", b"key")
THEIRS = """\ufeff# mine\r
clusters: [{name: work, cluster: {server: "https://work.test"}}]\r
contexts: [{name: work, context: {cluster: work, user: work}}]\r
users: [{name: work, user: {auth-provider: {config: {expiry: 2030-01-01T00:00:00Z}}}}]\r
current-context: work\r
"""


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "config"))
    return tmp_path / "config"


def merge(name, uid, namespace="default", hub="hub"):
    tenant = Tenant(ObjectMeta(name, namespace, uid))
    return contexts.merge(contexts.target(), tenant, ACCESS, hub)


def names(path):
    config = yaml.safe_load(path.read_text())
    return [entry["name"] for entry in config["contexts"]], config["current-context"]


def test_other_entries_and_a_symlink_survive(path):
    (real := path.with_name("real")).write_text(THEIRS)
    path.symlink_to(real)
    merge("a", "1")
    merge("a", "2", "team")
    assert names(real) == (["work", "hangar-a", "hangar-team.a"], "hangar-team.a")
    contexts.remove(lambda origin: origin["hub"] == "hub")
    assert names(real) == (["work"], "")
    assert "2030-01-01T00:00:00Z" in real.read_text() and path.is_symlink()


def test_a_namesake_from_another_home_is_not_removed(path):
    assert not merge("a", "first")
    assert merge("a", "second", hub="another")
    contexts.remove(lambda origin: origin["uid"] == "first")
    assert names(path) == (["hangar-a"], "hangar-a")


def test_the_first_existing_file_is_chosen_or_else_the_last(tmp_path, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", ":".join(str(tmp_path / name) for name in "abc"))
    assert contexts.target().name == "c"
    (tmp_path / "b").touch()
    assert contexts.target().name == "b"


def test_parallel_merges_lose_nothing(path):
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda number: merge(f"t{number}", str(number)), range(16)))
    assert len(names(path)[0]) == 16


@pytest.mark.parametrize("text", ["[unclosed", "- a list", "contexts: text"])
def test_a_damaged_file_is_left_alone(path, text):
    path.write_text(text)
    with pytest.raises(BadInput, match=str(path)):
        merge("a", "1")
    assert path.read_text() == text
