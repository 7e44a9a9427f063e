import pytest

from hangar._supervisor.index import Index
from hangar._support import ports
from hangar._support.errors import HangarError


def test_every_port_is_given_once_and_again_after_its_owner_has_gone(monkeypatch):
    monkeypatch.setattr(ports, "is_free", lambda port: True)
    index = Index()
    index.update("most", set(range(12002, 29999)), None)
    index.update("twin", {25000}, None)
    assert [index.allocate(name) for name in "abc"] == [29999, 12001, 12000]
    with pytest.raises(HangarError, match="is free"):
        index.allocate("d")
    index.remove("most")
    assert index.allocate("d", 25000) == 25001
    assert index.allocate("e", 15000) == 15000


def test_a_group_has_only_its_present_members():
    index = Index()
    for name in "ab":
        index.update(name, set(), "group")
    index.update("a", set(), None)
    assert index.members == {"group": {"b"}}
    index.remove("b")
    assert not index.members
