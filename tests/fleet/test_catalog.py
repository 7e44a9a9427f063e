import json

from hangar._kube import kubeconfig, objects
from hangar._kube.blocking import BlockingClient
from hangar._kube.objects import CONFIG_MAP, CRD, NAMESPACE, SECRET, dig
from hangar._kube.verbs import ApiError
from hangar._support import ports

from harness import eventually, names
from harness.fleet import KITE, KITES, entry, provider, until_entry
from harness.killing import killing
from harness.names import CATALOG_ENTRY, TENANT
from harness.objects import secret_data


def note(name, text="", namespace="default"):
    return CONFIG_MAP.new(f"{namespace}/{name}", data={"text": text})


def text_in(hangar, tenant, name):
    return dig(hangar.client(tenant).get(CONFIG_MAP, f"default/{name}"), "data.text")


def refusal(action, *arguments):
    try:
        action(*arguments)
    except ApiError as error:
        return error
    return None


def label(hangar, tenant, **labels):
    hangar.hub.patch(TENANT, f"default/{tenant}", {"metadata": {"labels": labels}})


def test_creation_change_and_removal_reach_two_datastores_and_a_sleeper(hangar):
    hangar("create", "t", "--datastore=other", "--sleep-after=1s")

    def asleep_then(*command, input=None):
        hangar.until("t", "Asleep")
        hangar("catalog", *command, input=input)

    def add(*resources):
        asleep_then(
            "add", "kites", "--all", "-f-", input="\n---\n".join(map(json.dumps, resources))
        )

    add(KITE.new("default/red"), note("one", "first"), note("two"), KITES)
    assert "3/3" in hangar("catalog", "list").stdout
    for tenant in "abt":
        assert text_in(hangar, tenant, "one") == "first" and hangar.client(tenant).get(
            KITE, "default/red"
        )
    add(note("one", "second"), KITES)
    for tenant in "abt":
        assert [text_in(hangar, tenant, name) for name in ("one", "two")] == ["second", None]
        assert not hangar.client(tenant).get(KITE, "default/red")

    hangar.client("a").create(KITE, KITE.new("default/mine"))
    asleep_then("remove", "kites")
    assert not any(text_in(hangar, tenant, "one") for tenant in "abt")
    assert hangar.client("a").get(KITE, "default/mine")
    eventually(
        lambda: not any(hangar.client(tenant).get(CRD, "kites.example.com") for tenant in "bt")
    )

    add(KITES)
    hangar("catalog", "remove", "kites", "--delete-user-data")
    eventually(lambda: not hangar.client("a").get(CRD, "kites.example.com"))
    assert "catalog" not in hangar.tenant("a")["status"]


def test_late_stopped_cloned_and_deselected_tenants_follow(hangar):
    gold = {"tenantSelector": {"matchLabels": {"tier": "gold"}}}
    hangar.apply(entry("e", note("gift", "1"), **gold))
    hangar("create", "t")
    label(hangar, "t", tier="gold")
    eventually(lambda: text_in(hangar, "t", "gift") == "1")
    hangar("stop", "t")
    hangar("clone", "t", "twin")
    hangar("start", "twin")
    eventually(lambda: text_in(hangar, "twin", "gift") is None)

    hangar.apply(entry("e", note("gift", "2"), **gold))
    status = hangar.hub.get(CATALOG_ENTRY, "e")["status"]
    assert (status["tenants"], status["inStep"], status["behind"][0]["tenant"]) == (
        1,
        0,
        "default/t",
    )
    hangar("catalog", "remove", "e")
    hangar("start", "t")
    eventually(lambda: text_in(hangar, "t", "gift") is None)
    assert text_in(hangar, "a", "gift") is None


def test_drift_is_repaired_and_read_only_objects_are_guarded(hangar):
    client, changed = hangar.client("a"), {"data": {"text": "mine"}}
    hangar.apply(entry("e", note("kept", "ours"), NAMESPACE.new("kube-public"), repairSeconds=1))
    client.patch(CONFIG_MAP, "default/kept", changed | {"metadata": {"labels": None}})
    eventually(lambda: text_in(hangar, "a", "kept") == "ours")
    client.delete(CONFIG_MAP, "default/kept")
    eventually(lambda: text_in(hangar, "a", "kept") == "ours")
    assert names.CATALOG_LABEL not in client.get(NAMESPACE, "kube-public")["metadata"]["labels"]

    hangar.apply(entry("e", note("kept", "ours"), readOnly=True))
    error = eventually(lambda: refusal(client.patch, CONFIG_MAP, "default/kept", changed, True))
    assert "is read-only" in str(error) and refusal(client.delete, CONFIG_MAP, "default/kept")
    hangar.apply(entry("e", note("kept", "newer"), readOnly=True))
    assert text_in(hangar, "a", "kept") == "newer"


def test_what_a_tenant_has_of_its_own_is_not_taken_and_a_slip_removes_nothing(hangar):
    hangar.client("b").create(CONFIG_MAP, note("shared", "mine"))
    failure = hangar.apply(entry("e", note("shared", "ours")), status=1).stderr
    assert "Tenant default/b: ConfigMap default/shared exists, and is the tenant's own" in failure
    assert [text_in(hangar, tenant, "shared") for tenant in "ab"] == ["ours", "mine"]
    assert hangar("diagnose").stdout.startswith("Root cause: CatalogEntry e: Tenant default/b")

    for slip in (
        {"manifests": "kind: !!map [x]"},
        {"tenantSelector": {"matchLabel": {}}},
        {"dependsOn": ["e"]},
    ):
        hangar.apply(entry("e", **slip), flags=["--no-wait"])
        until_entry(hangar, "e", "InvalidSpec")
        assert text_in(hangar, "a", "shared") == "ours"
    hangar("catalog", "remove", "e")
    assert [text_in(hangar, tenant, "shared") for tenant in "ab"] == [None, "mine"]
    hangar.client("b").delete(CONFIG_MAP, "default/shared")


def test_a_claim_outlasts_its_entry(hangar):
    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Mi"}}}
    hangar.apply(entry("e", objects.VOLUME_CLAIM.new("default/data", spec=spec), note("beside")))
    hangar("catalog", "remove", "e")
    assert text_in(hangar, "a", "beside") is None
    claim = hangar.client("a").get(objects.VOLUME_CLAIM, "default/data")
    assert claim and not objects.is_deleting(claim)


def test_a_label_alone_gets_nobody_a_secret(hangar):
    gold, licence = {"matchLabels": {"tier": "gold"}}, SECRET.new("default/licence")
    label(hangar, "a", tier="gold")
    try:
        refused = hangar.apply(entry("e", licence, tenantSelector=gold), status=1).stderr
        assert "namespaceSelector" in refused
        add = ("catalog", "add", "e", "-f-")
        hangar(*add, "--namespace-selector=team=paying", input=json.dumps(licence))
        assert not hangar.client("a").get(SECRET, "default/licence")
        hangar("catalog", "remove", "e")
        hangar(*add, "--selector=tier=gold", input=json.dumps(licence))
        assert hangar.client("a").get(SECRET, "default/licence")
    finally:
        label(hangar, "a", tier=None)


def test_dependencies_come_first_and_go_last_though_the_manager_dies(hangar, tmp_path):
    def step_of(request):
        return request["name"] == "a" and json.dumps(dig(request, "object.status.catalog"))

    hangar.hub.apply(CATALOG_ENTRY, entry("app", KITE.new("default/blue"), dependsOn=["base"]))
    assert "base, which does not exist" in until_entry(hangar, "app", "InvalidSpec")
    with killing(hangar, tmp_path, TENANT, ["/status"], step_of) as tries:
        hangar.hub.apply(CATALOG_ENTRY, entry("base", KITES))
        until_entry(hangar, "app", "Ready")
    assert max(tries.values()) >= 2 and hangar.client("a").get(KITE, "default/blue")
    assert "app depends on base" in hangar("catalog", "remove", "base", status=2).stderr
    hangar.hub.delete(CATALOG_ENTRY, "base")
    until_entry(hangar, "base", "InUse")
    hangar("catalog", "remove", "app")
    eventually(lambda: not hangar.client("a").get(CRD, "kites.example.com"))


def test_a_provider_gets_only_what_it_claims_until_it_is_removed(hangar):
    port, rights = (
        ports.allocate(()),
        [{"apiGroups": [""], "resources": ["configmaps"], "verbs": ["list"]}],
    )
    hangar.hub.apply(
        CATALOG_ENTRY, entry("p", permissions=rights, backend={"url": f"http://127.0.0.1:{port}"})
    )
    assert "/healthz does not answer" in until_entry(hangar, "p", "BackendUnhealthy")
    with provider(port=port):
        until_entry(hangar, "p", "Ready")

    def access(tenant):
        secret = hangar.hub.get(SECRET, f"hangar-system/p.default.{tenant}")
        return secret and kubeconfig.parse(secret_data(secret)["kubeconfig"], tenant)

    client = BlockingClient(held := access("a"), "test")
    assert client.list(CONFIG_MAP)["items"] and refusal(client.list, SECRET).code == 403
    stranger = BlockingClient(access("b")._replace(token=held.token), "test")
    assert refusal(stranger.list, CONFIG_MAP).code == 401
    hangar.hub.apply(CATALOG_ENTRY, entry("p", note("more"), permissions=rights))
    until_entry(hangar, "p", "Ready")
    assert access("a") == held

    hangar.client("a").create(CONFIG_MAP, note("taken"))
    fewer = [rights[0] | {"verbs": ["get"]}]
    hangar.apply(entry("p", note("taken"), permissions=fewer), status=1)
    eventually(lambda: getattr(refusal(client.list, CONFIG_MAP), "code", None) == 403)
    for key in ("default/taken", "kube-system/hangar-catalog.p"):
        hangar.client("a").delete(CONFIG_MAP, key)

    hangar("catalog", "remove", "p")
    assert not access("a") and not access("b")
    eventually(lambda: getattr(refusal(client.list, CONFIG_MAP), "code", None) == 401)


def test_an_entry_that_waits_holds_up_no_other_and_leaves_nothing(hangar):
    mistyped = KITE.new("default/red") | {"apiVersion": "example.com/v2"}
    hangar.hub.apply(CATALOG_ENTRY, entry("early", KITES, mistyped))
    hangar.apply(entry("late", note("late", "here")))
    assert text_in(hangar, "a", "late") == "here"
    eventually(lambda: hangar.client("a").get(CRD, "kites.example.com"))
    hangar("catalog", "remove", "early")
    eventually(lambda: not hangar.client("a").get(CRD, "kites.example.com"))
