import random

import pytest

from hangar._support.flags import flag_name, merge

WIRING, DEFAULTS = {"etcd-prefix": "/a"}, {"issuer": "ours", "mode": "RBAC"}


@pytest.mark.parametrize(
    ("extra", "args", "ignored"),
    [
        ("", "--issuer=ours --mode=RBAC", ""),
        ("--issuer=x --v=2 --issuer=y", "--mode=RBAC --issuer=x --v=2 --issuer=y", ""),
        ("--mode Node", "--issuer=ours --mode Node", ""),
        ("--etcd-prefix=/b", "--issuer=ours --mode=RBAC", "--etcd-prefix"),
        ("--etcd_prefix /b --v 2", "--issuer=ours --mode=RBAC --v 2", "--etcd-prefix"),
        ("--etcd-prefix --v=2", "--issuer=ours --mode=RBAC --v=2", "--etcd-prefix"),
    ],
)
def test_merge(extra, args, ignored):
    merged = merge(WIRING, DEFAULTS, extra.split())
    assert merged == (("--etcd-prefix=/a", *args.split()), ignored.split())


@pytest.mark.parametrize(
    ("ours", "users"),
    [
        ("authorization-mode", "authorization-config"),
        ("enable-admission-plugins", "admission-control"),
        ("cluster-signing-key-file", "cluster-signing-kubelet-serving-cert-file"),
    ],
)
def test_ours_gives_way_to_a_flag_that_kubernetes_refuses_beside_it(ours, users):
    assert merge({}, {ours: "a"}, [f"--{users}=b"]).args == (f"--{users}=b",)


@pytest.mark.parametrize("seed", range(20))
def test_wiring_always_holds_and_the_rest_keeps_its_order(seed):
    choose = random.Random(seed)
    names = ["etcd-prefix", "etcd_prefix", "issuer", "mode", "v"]
    extra = [f"--{choose.choice(names)}={number}" for number in range(choose.randrange(12))]
    args = merge(WIRING, DEFAULTS, extra).args
    assert [arg for arg in args if flag_name(arg) == "etcd-prefix"] == ["--etcd-prefix=/a"]
    assert [arg for arg in args if arg in extra] == [arg for arg in extra if "etcd" not in arg]
    assert {"issuer", "mode"} <= set(map(flag_name, args))
