import base64
import json

from hangar._kube.objects import CONFIG_MAP, POD, SECRET, encode_data
from hangar._pki import keys

from harness import tenant_manifest
from harness.etcd_cluster import etcd_manifest
from harness.names import DATASTORE, ETCD_CLUSTER
from harness.objects import secret_data

PLANTED = {
    "in a Secret": "plain-lower-case-word",
    "in the hub's Secret": "another harmless phrase",
    "in a variable": "opensesame",
    "in an argument": "swordfish-9",
    "in a ConfigMap": "letmein-please",
    "in a URL": "tr0ub4dor",
    "in a DataStore": "correct-horse",
}


def forms(secret):
    """Itself, and its base64 from each of the three places where it can start in a longer text."""
    encoded = [base64.b64encode(bytes(lead) + secret)[lead * 2 : -3] for lead in range(3)]
    return [secret, *encoded]


def leaks(directory, secrets):
    files = {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}
    return [
        (secret, path.name)
        for secret in secrets
        for path, content in files.items()
        if any(form in content for form in forms(secret))
    ]


def test_the_first_line_names_the_secret_that_an_etcd_cluster_lacks(hangar):
    tls = {"client": {"builtIn": {}}, "peer": {"secretRef": {"name": "lost-peers"}}}
    store = etcd_manifest("db", 1, version="3.4.16", dataStore={}, tls=tls)
    hangar.apply(tenant_manifest("t", 1, dataStore="db"), store, status=1)
    for arguments in ([], ["t"]):
        lines = hangar("diagnose", *arguments).stdout.splitlines()
        assert lines[0] == "Root cause: Secret default/lost-peers: It does not exist. Create it."
        held_up = [line.partition(":")[0].removeprefix("  holds up ") for line in lines[1:4]]
        assert held_up == ["EtcdCluster default/db", "DataStore db", "Tenant default/t"]
    assert "no tenant nobody" in hangar("diagnose", "nobody", status=2).stderr
    hangar.drop("t")
    hangar.hub.delete(ETCD_CLUSTER, "default/db")
    hangar("wait", "etcdcluster/db", "--for=delete")


def test_a_failing_component_comes_with_its_log_which_actions_folds(hangar):
    flags = {"extraArgs": {"apiServer": ["--x\n::error::forged ##[error]too"]}}
    hangar.apply(tenant_manifest("t", 1, deployment=flags), status=1)
    hangar.env["GITHUB_ACTIONS"] = "true"
    first, *lines = hangar("diagnose", "t").stdout.splitlines()
    assert first.startswith("::error::Root cause: Tenant default/t: kube-apiserver keeps exiting")
    assert lines[0] == "::group::The end of tenant.default.t/kube-apiserver.0.log"
    assert "  | Error: unknown flag: --x" in lines[: lines.index("::endgroup::")]
    commands = {line.split("::")[1] for line in lines if line.strip().startswith("::")}
    assert commands == {"group", "endgroup"} and "##[" not in first + str(lines)


def test_a_bundle_has_no_credential_with_the_hub_up_or_down(fresh, tmp_path):
    hangar, words = fresh, {place: word.encode() for place, word in PLANTED.items()}
    hangar("create", "t")
    key = keys.private_pem(keys.generate())
    token = hangar("kubectl", "t", "--", "create", "token", "default").stdout.strip()
    join = hangar("join-command", "t").stdout.split()[4]
    login = {
        "username": {"content": "Ym9zcw=="},
        "password": encode_data({"content": words["in a DataStore"]}),
    }
    store = DATASTORE.new(
        "sql", spec={"driver": "MySQL", "endpoints": ["127.0.0.1:9"], "basicAuth": login}
    )
    hubs = SECRET.new("default/mine", stringData={"phrase": PLANTED["in the hub's Secret"]})
    hangar.apply(store, hubs, flags=["--no-wait"])
    container = {
        "name": "c",
        "image": "none",
        "env": [{"name": "DB_PASS", "value": PLANTED["in a variable"]}],
        "args": [
            "--password",
            PLANTED["in an argument"],
            f"--db=sql://u:{PLANTED['in a URL']}@db/x",
        ],
    }
    everything = [*words.values(), *key.splitlines()[1:-2], token.encode(), join.encode()]
    settings = {"app.ini": f"[db]\npassword = {PLANTED['in a ConfigMap']}", "pem": key.decode()}
    known = [word for place, word in words.items() if place != "in a ConfigMap"]
    spilled = "\n".join(
        f"spilled {text} {base64.b64encode(f'as {text}!'.encode()).decode()}"
        for text in [*map(bytes.decode, known), token, join, key.decode()]
    )
    inside = [
        SECRET.new(
            "default/login", stringData={"word": PLANTED["in a Secret"], "key": key.decode()}
        ),
        CONFIG_MAP.new("default/settings", {"annotations": {"note": spilled}}, data=settings),
        POD.new("default/p", spec={"containers": [container]}),
    ]
    hangar("kubectl", "t", "--", "apply", "-f-", input="\n".join(map(json.dumps, inside)))
    with (hangar.home / "logs/tenant.default.t/kube-scheduler.0.log").open("a") as log:
        print(spilled, file=log)
    own = [v for s in hangar.hub.items(SECRET) for v in secret_data(s).values() if b"PRIVATE" in v]
    own += [path.read_bytes() for path in hangar.home.glob("pki/*/*.key")]
    own_lines = [pem.splitlines()[2] for pem in own]
    assert leaks(hangar.home / "logs", everything) and len(own_lines) > 15

    printed = hangar("diagnose", "--out", out := tmp_path / "bundle").stdout
    (out / "printed").write_text(printed)
    assert leaks(out, everything + own_lines) == []
    assert "spilled [removed]" in (out / "logs/tenant.default.t/kube-scheduler.0.log").read_text()
    assert "name: DB_PASS" in (out / "resources/tenant.default.t/pods.yaml").read_text()
    assert "MySQL" in (out / "resources/hub/datastores.kamaji.clastix.io.yaml").read_text()
    assert (out / "resources/tenant.default.t/events.yaml").exists()

    hangar("down")
    printed = hangar("diagnose", "--out", out).stdout
    assert printed.startswith("Root cause: The hub: It is not running. Start it with `hangar up`.")
    assert (out / "logs/system.hub/kube-apiserver.0.log").exists() and not (
        out / "resources"
    ).exists()
    # Without the hub, a word is known only by its looks.
    assert leaks(out, everything[len(words) :] + own_lines) == []

    (out / "hangar-bundle.json").unlink()
    assert "would replace" in hangar("diagnose", "--out", out, status=2).stderr
