"""Resets, rewinds and history, against what the API itself has shown."""

import base64
import json
import re
import time
from random import Random

import pytest

from hangar._kube import protobuf
from hangar._kube.merge import without
from hangar._kube.objects import (
    ADMISSION_POLICY,
    ADMISSION_POLICY_BINDING,
    ADMISSION_WEBHOOK,
    CONFIG_MAP,
    CRD,
    DEPLOYMENT,
    LEASE,
    NAMESPACE,
    POD,
    ROLE_BINDING,
    SECRET,
    SERVICE,
    dig,
    key_of,
)
from hangar._kube.verbs import ApiError
from hangar._support import clock

from harness import eventually
from harness.everything import (
    Informers,
    at_rest,
    change_at_random,
    custom,
    definition,
    deployment,
    differences,
    everything,
    service,
)
from harness.killing import kill_manager, manager_of

FOLLOWED = (NAMESPACE, CONFIG_MAP, SECRET, SERVICE, POD, ROLE_BINDING, CRD, custom(0))


def created(hangar, *flags):
    hangar("create", "t", *flags)
    (client := hangar.client("t")).apply(CRD, definition(custom(0)))
    eventually(
        lambda: client.get(CRD, key_of(definition(custom(0)))).get("status", {}).get("conditions")
    )
    return client


def now():
    """The changes before it have been seen, also where that takes a poll."""
    time.sleep(0.6)
    return clock.now().isoformat()


def processes_of(hangar, name):
    return {role: pids for role, pids in hangar.processes().items() if f"default.{name}/" in role}


def await_controllers(client):
    """After a roll, work lies undone until the new controller-manager leads."""
    client.delete(CONFIG_MAP, "default/kube-root-ca.crt")
    eventually(lambda: client.get(CONFIG_MAP, "default/kube-root-ca.crt"))


def half_delete(client):
    client.apply(NAMESPACE, NAMESPACE.new("half"))
    client.apply(CONFIG_MAP, CONFIG_MAP.new("half/loose"))
    client.apply(CONFIG_MAP, CONFIG_MAP.new("half/held", {"finalizers": ["hangar.test/held"]}))
    client.delete(NAMESPACE, "half")


@pytest.mark.parametrize(
    ("store", "seed", "flags"),
    [
        ("default", 1, ()),
        ("default", 2, ("--replicas=2", "--kubernetes-version=1.33")),
        ("postgres", 3, ()),
        ("maria", 4, ()),
        ("nats", 5, ()),
    ],
    ids=["etcd", "two-replicas", "postgres", "maria", "nats"],
)
def test_after_random_changes_a_reset_gives_the_checkpoint(hangar, store, seed, flags):
    client, random = created(hangar, f"--datastore={store}", *flags), Random(seed)
    if seed % 2:
        hangar("encrypt", "t")
        await_controllers(client)
    change_at_random(client, random, 30)
    client.delete(ADMISSION_WEBHOOK, "dead")
    expected, running = at_rest(client), processes_of(hangar, "t")
    hangar("checkpoint", "t")
    with Informers(client, FOLLOWED) as informers:
        for number in range(4):
            client.create(SERVICE, service("default/again", 9))
            client.create(CRD, definition(custom(9)))
            client.create(SECRET, SECRET.new("default/past-the-webhook"))
            half_delete(client)
            change_at_random(client, random, 25)
            if number == 1:  # The namespace controller is at work just then.
                eventually(lambda: not client.get(CONFIG_MAP, "half/loose"))
            hangar("reset", "t")
            assert differences(everything(client), expected) == {}
            informers.await_state(expected)
        assert differences(at_rest(client), expected) == {}
    assert processes_of(hangar, "t") == running


def test_random_times_give_what_the_api_had_through_all_that_can_befall_a_journal(hangar):
    def compact_unseen():
        manager_of(hangar).suspend()
        change_at_random(client, random, 3)
        unseen.append(now())
        client.apply(CONFIG_MAP, CONFIG_MAP.new("default/unseen"))
        status = json.loads(hangar.etcdctl("get", "x", "-w=json").stdout)
        assert not hangar.etcdctl("compact", str(status["header"]["revision"])).returncode
        kill_manager(hangar)

    client, random, record, unseen = created(hangar), Random(7), [], []
    hangar("create", "neighbour")
    hangar("encrypt", "t")
    await_controllers(client)
    neighbour = hangar.client("neighbour")
    at_rest(neighbour)
    untouched = everything(neighbour, dict)
    for event in (
        lambda: kill_manager(hangar),
        compact_unseen,
        lambda: hangar("rotate", "t", "encryption-key"),
        lambda: hangar("migrate", "t", "--to=postgres"),
        lambda: kill_manager(hangar),
        lambda: None,
    ):
        for _ in range(2):
            change_at_random(client, random, 8)
            state = at_rest(client)
            hangar("checkpoint", "t")  # Its changes are then stored, with their times.
            record.append((now(), state))
            hangar("checkpoint", "t")
        client.delete(ADMISSION_WEBHOOK, "dead")  # It would refuse the rotation.
        event()
        hangar("history", "t", "--since=1s")
        await_controllers(client)

    said = hangar("restore", "t", "--at", unseen[0], "--accept-data-loss", status=2).stderr
    nearest = re.search(r"gap.*works: (.*)\.", said)[1].split(" or ")
    assert "GAP" in hangar("history", "t").stdout
    for moment, has_it in zip(nearest, (False, True), strict=True):
        hangar("restore", "t", "--at", moment, "--accept-data-loss")
        assert bool(client.get(CONFIG_MAP, "default/unseen")) == has_it
    with Informers(client, FOLLOWED) as informers:
        for moment, state in random.sample(record, len(record)):
            hangar("restore", "t", "--at", moment, "--accept-data-loss")
            assert differences(everything(client), state) == {}
            informers.await_state(state)
    assert differences(everything(neighbour, dict), untouched) == {}

    moment, state = next(one for one in record if any(key[0] == "secrets" for key in one[1]))
    hangar("clone", "t", "copy", "--at", moment)
    copied = everything(hangar.client("copy"))
    own = [key for key in state | copied if re.search("/o[0-9]$", key[1]) and key[0] == "secrets"]
    assert own and [copied.get(key) for key in own] == [state.get(key) for key in own]


def test_one_command_brings_a_deleted_namespace_back_and_leaves_the_rest(hangar):
    client = created(hangar)
    client.apply(NAMESPACE, NAMESPACE.new("shop"))
    client.apply(DEPLOYMENT, deployment("shop/web", 2))
    client.apply(SERVICE, service("shop/web", 1))
    client.apply(SECRET, SECRET.new("shop/password", stringData={"a": "precious"}))
    client.apply(custom(0), custom(0).new("shop/thing"))
    before, moment = at_rest(client), now()
    hangar("kubectl", "t", "delete", "namespace", "shop")
    client.create(CONFIG_MAP, CONFIG_MAP.new("default/since"))
    rewind = "restore", "t", "--at", moment, "--accept-data-loss", "--only"

    assert "Add -n shop" in hangar(*rewind, "deploy/web", status=2).stderr
    assert "--only namespace/shop" in hangar(*rewind, "deploy/web", "-n", "shop", status=2).stderr
    client.create(SERVICE, service("default/squatter", 1))
    assert "service/squatter in default has now" in hangar(*rewind, "ns/shop", status=2).stderr
    client.delete(SERVICE, "default/squatter")
    deleted = at_rest(client)

    said = hangar(*rewind, "namespace/shop").stderr
    assert differences(at_rest(client), before).keys() == {("configmaps", "default/since")}
    for taken in ({"clusterIP": "10.96.0.120"}, {"ports": [{"port": 80}]}):
        (rival := service("default/rival", 1))["spec"] |= taken
        with pytest.raises(ApiError, match="already allocated"):
            client.create(SERVICE, rival)
    hangar(*re.search("To undo this, run: hangar (.*)", said)[1].split())
    assert differences(at_rest(client), deleted) == {}


def test_history_and_diff_tell_what_changed_and_hide_what_is_secret(hangar):
    client = created(hangar)
    hangar("encrypt", "t", "--resource=secrets", "--resource=configmaps")
    await_controllers(client)
    kubectl = "kubectl", "t"
    secret = SECRET.new("default/s", stringData={"same": "hush", "other": "hush-1"})
    hangar(*kubectl, "apply", "-f", "-", input=json.dumps(secret))
    client.create(LEASE, LEASE.new("default/leader", spec={"holderIdentity": "a"}))
    hangar("checkpoint", "t", "Start")
    secret["stringData"]["other"] = "hush-2"
    hangar(*kubectl, "apply", "-f", "-", input=json.dumps(secret))
    hangar(*kubectl, "create", "configmap", "c", "--from-literal=a=hush-3")
    client.apply(custom(0), custom(0).new("default/thing", spec={"text": "one\ntwo \x1b[31m"}))
    client.patch(LEASE, "default/leader", {"spec": {"holderIdentity": "b"}})
    client.delete(CONFIG_MAP, "default/c")

    rows = [
        line.split()[1:] for line in hangar("history", "t", "--since=start").stdout.splitlines()
    ]
    assert rows[1:] == [
        ["update", "default", "secret/s", "kubectl-client-side-apply"],
        ["create", "default", "configmap/c", "kubectl-create"],
        ["create", "default", "thing0.g0.hangar.test/thing", "test"],
        ["delete", "default", "configmap/c", "-"],
    ]
    listed = json.loads(hangar("history", "t", "CM/c", "--since", "10m", "-o", "json").stdout)
    assert [entry["verb"] for entry in listed] == ["create", "delete"]
    hangar(*kubectl, "create", "configmap", "c", "--from-literal=a=hush-3")
    shown = hangar("diff", "t").stdout
    assert not re.search("hush|aHVzaC|aHVzaA|\x1b", shown)
    assert "-  other: '*** (before)'\n+  other: '*** (after)'\n   same: '***'" in shown
    assert "+++ b/default/thing0.g0.hangar.test/thing" in shown and "+  a: '***'" in shown

    hangar("reset", "t")
    assert "Nothing has changed" in hangar("diff", "t").stderr
    assert hangar("history", "t", "secret/s").stdout.split()[-1] == "hangar-reset"
    assert dig(client.get(LEASE, "default/leader"), "spec.holderIdentity") == "b"
    journal = hangar.keys(f"kubehangar.io/v1/journals/{hangar.schema('t')}/")
    assert journal and "permission denied" in hangar.etcdctl("get", journal[0], tenant="t").stderr
    hangar("delete", "t", "--purge")
    assert not hangar.keys("kubehangar.io/v1/journals/")


def test_stored_objects_decode_to_what_the_api_serves(hangar):
    change_at_random(client := created(hangar), Random(1), 40)
    client.apply(DEPLOYMENT, deployment("default/web", 1))
    eventually(lambda: client.list(POD, "default", labelSelector="app=web")["items"])
    served = {dig(one, "metadata.uid"): one for one in at_rest(client).values()}
    answer = hangar.etcdctl("get", "--prefix", f"/{hangar.schema('t')}/", "-w=json").stdout
    stored = [base64.b64decode(item["value"]) for item in json.loads(answer)["kvs"]]
    decoded = [protobuf.decode(value) for value in stored if value.startswith(protobuf.MAGIC)]
    pairs = [(one, served[uid]) for one in decoded if (uid := dig(one, "metadata.uid")) in served]
    assert {one["kind"] for one, _ in pairs} >= {"Pod", "Deployment", "Service", "FlowSchema"}
    for one, expected in pairs:
        assert without_nulls(without(one, ["apiVersion", "kind"])) == without_nulls(expected)


def without_nulls(value):
    if isinstance(value, list):
        return list(map(without_nulls, value))
    if isinstance(value, dict):
        return {name: without_nulls(item) for name, item in value.items() if item is not None}
    return value


def test_large_changes_that_the_manager_has_missed_are_read_whole(hangar):
    client, random = created(hangar), Random(1)
    hangar("checkpoint", "t")
    manager_of(hangar).suspend()
    for number in range(8):  # etcd sends them in several fragments.
        large = CONFIG_MAP.new(
            f"default/o{number % 4}", data={"a": random.randbytes(400_000).hex()}
        )
        client.apply(CONFIG_MAP, large)
    kill_manager(hangar)
    listed = json.loads(hangar("history", "t", "cm", "-n", "default", "-ojson").stdout)
    verbs = [entry["verb"] for entry in listed if "/o" in entry.get("object", "")]
    assert verbs == ["create"] * 4 + ["update"] * 4
    hangar("reset", "t")
    assert [key_of(one) for one in client.items(CONFIG_MAP, "default")] == [
        "default/kube-root-ca.crt"
    ]


def test_endpoint_slices_follow_their_service_after_a_reset(hangar):
    def label(value):
        client.patch(SERVICE, "default/web", {"metadata": {"labels": {"step": value}}})
        slices = "get", "endpointslices", f"--selector=step={value}", "-o=name"
        eventually(lambda: hangar("kubectl", "t", *slices).stdout)

    (web := service("default/web", 1))["spec"]["selector"] = {"app": "web"}
    (client := created(hangar)).create(SERVICE, web)
    label("first")
    hangar("checkpoint", "t")
    label("second")
    expected = hangar("diff", "t", "endpointslices").stdout
    hangar("reset", "t")
    assert expected and not hangar("diff", "t", "endpointslices").stdout
    label("third")


def test_a_reset_takes_an_admission_policy_away_at_once(hangar):
    client = created(hangar)
    hangar("checkpoint", "t")
    rule = {"apiGroups": [""], "apiVersions": ["*"], "operations": ["*"], "resources": ["secrets"]}
    policy = {
        "matchConstraints": {"resourceRules": [rule]},
        "validations": [{"expression": "false"}],
    }
    client.create(ADMISSION_POLICY, ADMISSION_POLICY.new("no", spec=policy))
    binding = {"policyName": "no", "validationActions": ["Deny"]}
    client.create(ADMISSION_POLICY_BINDING, ADMISSION_POLICY_BINDING.new("no", spec=binding))

    def is_refused():
        try:
            return not client.put(SECRET, SECRET.new("default/s"), dry_run=True)
        except ApiError:
            return True

    eventually(is_refused)
    hangar("reset", "t")
    assert not is_refused()


def test_a_reset_rewinds_neither_credentials_nor_the_roles_of_an_upgrade(hangar):
    old = created(hangar, "--kubernetes-version=1.33")
    hangar("join-command", "t")
    (token,) = (key_of(one) for one in old.items(SECRET, "kube-system"))
    old.apply(NAMESPACE, NAMESPACE.new("gone"))
    at_rest(old)
    hangar("checkpoint", "t")
    old.delete(SECRET, token)
    hangar("kubectl", "t", "delete", "namespace", "gone")
    hangar("upgrade", "t", "--kubernetes-version=1.34")
    hangar("rotate", "t", "ca")
    hangar("rotate", "t", "ca", "--finish")
    client = hangar.client("t")
    eventually(
        lambda: all(
            dig(one, "data", {}).get("ca.crt", "").count("BEGIN") < 2
            for one in client.items(CONFIG_MAP)
        )
    )
    await_controllers(client)
    upgraded = at_rest(client)

    assert "upgraded since" in hangar("reset", "t").stderr
    found = at_rest(client)
    for key, expected in upgraded.items():
        if key[0] == "clusterroles" or key[1].endswith(("kube-root-ca.crt", "authentication")):
            assert [found[key].get(f) for f in ("rules", "data")] == [
                expected.get(f) for f in ("rules", "data")
            ], key
    root_ca = "configmaps", "default/kube-root-ca.crt"
    assert found["configmaps", "gone/kube-root-ca.crt"]["data"] == upgraded[root_ca]["data"]
    assert not client.get(SECRET, token)


def test_a_stopped_tenant_is_reset_too_and_bad_input_changes_nothing(hangar):
    client = created(hangar)
    assert "Take one with" in hangar("reset", "t", status=2).stderr
    label = hangar("checkpoint", "t").stdout.strip()
    client.create(CONFIG_MAP, CONFIG_MAP.new("default/later"))
    for arguments, expected in {
        ("checkpoint", "t", label): "has a checkpoint",
        ("checkpoint", "t", "10m"): "read as a time",
        ("checkpoint", "t", "../x"): "cannot label",
        ("checkpoint", "t", "other", "--delete"): f"It has: {label}",
        ("reset", "t", "other"): f"Choose from {label}",
        ("reset", "t", "--only", "cm"): "names no object",
        ("reset", "t", "--only", "cm/mistyped"): "has not changed",
        ("restore", "t"): "Give --at",
        ("restore", "t", "--at", "1s"): "--accept-data-loss",
        ("restore", "t", "--at", "1s", "--keep-identity"): "goes with --from",
        ("restore", "t", "--at", "2027-01-01 10:00"): "no time zone",
        ("restore", "t", "--at", "2d", "--accept-data-loss"): "earliest time that works",
        ("clone", "t", "copy", "--at", "soon"): "not a time",
        ("diff", "t", "--since", "2999-01-01T00:00:00Z"): "future",
    }.items():
        assert expected in hangar(*arguments, status=2).stderr
    assert client.get(CONFIG_MAP, "default/later")

    hangar("stop", "t")
    hangar("reset", "t")
    hangar("start", "t")
    assert not client.get(CONFIG_MAP, "default/later")
    assert label in hangar("checkpoint", "t", "--list").stdout
    hangar("checkpoint", "t", label, "--delete")
    assert not hangar("checkpoint", "t", "--list").stdout
