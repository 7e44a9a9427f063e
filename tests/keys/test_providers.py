import os
import re
import socket
import stat
import sys
from contextlib import suppress
from pathlib import Path

import psutil

from hangar._kube.objects import SECRET, dig
from hangar._pki.certificates import Authority
from hangar._support import ports, tls

from harness import eventually, kms, tenant_manifest
from harness.home import manager
from harness.killing import killing
from harness.names import ENCRYPTION

STRANGER = Path(kms.__file__).with_name("kms_plugin.py")


def preflight(hangar):
    return dig(kms.encryption(hangar, "a"), "status.encryptionStatus.preflight", {})


def refusal(hangar, *flags):
    """What preflight says, once it has been seen to leave the tenant alone."""
    hangar("encrypt", "a", "--no-wait", *flags)
    kms.until_reason(hangar, "a", "PreflightFailed")
    found = preflight(hangar)
    assert found["result"]["status"] == "Failed"
    assert found["result"]["configHash"] == found["observedConfigHash"]
    assert set(hangar.secret("a-encryption-keys")) == {"keyring"}
    return found["result"]["reason"]


def stranger(tmp_path, *fault):
    (key := tmp_path / "key").exists() or key.write_bytes(os.urandom(32))
    command = [sys.executable, "-P", STRANGER, "{socket}", "{files}/key", *fault]
    return ["--provider=plugin", f"--credential=key={key}", "--", *command]


def test_a_wrong_address_key_credential_or_ca_fails_preflight(hangar, vault, hsm, tmp_path):
    hangar.put(tenant_manifest("a"))
    (wrong := tmp_path / "wrong").write_text("not-the-secret")
    (other := tmp_path / "other.crt").write_bytes(Authority.create("other").pair.certificate)
    good, role, token = (
        vault.flags("good"),
        vault.app_role("wrong"),
        [*hsm.flags("good"), hsm.env_flag],
    )
    hsm.add_key("good", 1)
    cases = [
        ([*good, f"--address=https://127.0.0.1:{ports.allocate(())}"], "does not answer at"),
        ([*good, "--key=mistyped"], "transit/keys/mistyped with 404"),
        ([*good, "--mount=elsewhere"], "elsewhere/keys/good with 403"),
        ([*good, f"--credential=token={wrong}"], "permission denied"),
        (vault.flags("good", role | {"secret-id": wrong}), "login is refused at auth/approle"),
        ([*good, f"--credential=ca.crt={other}"], "certificate of https://127.0.0.1"),
        ([*good, f"--credential=ca.crt={wrong}"], "ca.crt is not PEM"),
        ([*good, "--server-name=other.test"], "Hostname mismatch"),
        ([*token, f"--credential=pin={wrong}"], "Check the PIN"),
        ([*token, "--token=absent"], "There is no token absent"),
        ([*token, "--key=absent"], "no AES key with the label absent"),
        ([*token, "--module=/absent.so"], "/absent.so does not load"),
    ]
    for flags, cause in cases:
        assert cause in refusal(hangar, *flags)
    assert "mistyped" not in vault("transit/keys?list=true", "GET")["data"]["keys"]
    assert "does not load" in hangar("encrypt", "a", status=1).stderr
    hangar("encrypt", "a", *good, "--server-name=vault.test")
    assert preflight(hangar)["result"]["remoteKeyID"].startswith("vault:transit/good:v1:")
    assert (
        len([s for s in hangar.hub.list(SECRET)["items"] if "a-kms-" in s["metadata"]["name"]])
        == 1
    )


def test_a_plugin_that_breaks_the_contract_fails_preflight(hangar, tmp_path):
    hangar.put(tenant_manifest("a"))
    faults = {
        "version": "speaks 'v1beta1'",
        "id": "needs them to agree",
        "long": "takes 1 to 1024",
        "plain": "holds the plaintext",
        "annotation": "not a domain name",
        "garbled": "Decrypt does not return",
    }
    for fault, cause in faults.items():
        assert cause in refusal(hangar, *stranger(tmp_path, fault))
    assert "No such file" in refusal(hangar, "--provider=plugin", "--", "/absent")


def test_a_failed_preflight_is_stored_first_and_tried_again(hangar, vault, tmp_path):
    hangar.put(tenant_manifest("a"))
    flags, stored = [*vault.flags("good"), "--key=late"], []

    def step_of(request):
        if "PreflightFailed" in str(request["object"]["status"].get("conditions")):
            stored.append(request["oldObject"]["status"]["encryptionStatus"]["preflight"])
            return "raising the failure"
        return None

    with killing(hangar, tmp_path, ENCRYPTION, ["/status"], step_of):
        refusal(hangar, *flags)
    assert stored[0]["result"]["status"] == "Failed"
    assert stored[0]["result"]["configHash"] == preflight(hangar)["observedConfigHash"]
    vault("transit/keys/late")
    kms.until_reason(hangar, "a", "Ready")


def test_a_kms_that_goes_down_degrades_the_status_and_restarts_nothing(hangar, vault):
    hangar("create", "a")
    kms.put_secret(client := hangar.client("a"), "early")
    first = vault.token()
    hangar("encrypt", "a", *vault.flags("down", first))
    hangar.hub.patch(ENCRYPTION, "default/a", {"spec": {"healthIntervalSeconds": 1}})

    def replica():
        return {role: p for role, p in hangar.processes().items() if "tenant.default.a/" in role}

    running = replica()
    vault.stop()
    try:
        assert "does not answer" in kms.until_reason(
            hangar, "a", "Unhealthy", "KMSPluginsDegraded"
        )
        eventually(lambda: hangar("kubectl", "a", "--", "get", "--raw=/livez") and unready(hangar))
        assert kms.read_secrets(client) == {"early"}
        healthy = r'hangar_kms_plugin_healthy{key="1",replica="a-\d",tenant="default/a"} (.)'
        assert re.findall(healthy, manager(hangar, "/metrics")) == ["0"]
    finally:
        vault.start()
    kms.until_reason(hangar, "a", "AsExpected", "KMSPluginsDegraded")

    secret = first["token"].read_text("utf-8-sig").strip()
    vault("auth/token/revoke", token=secret)
    assert "403" in kms.until_reason(hangar, "a", "Unhealthy", "KMSPluginsDegraded")
    assert "key 1" in hangar("encrypt", "a", f"--credential=token={vault.token()['token']}").stderr
    kms.until_reason(hangar, "a", "AsExpected", "KMSPluginsDegraded")
    assert replica() == running
    told = [log.read_text() for log in hangar.home.glob("logs/*/*.log")]
    told += [str(psutil.Process(pids[0]).cmdline()) for pids in running.values()]
    assert not any(secret in text for text in [*told, str(kms.encryption(hangar, "a"))])

    vault("transit/keys/down/config", deletion_allowed=True)
    vault("transit/keys/down", "DELETE")
    vault("transit/keys/down")
    assert "Bring that key back" in kms.until_reason(hangar, "a", "RemoteKeyReplaced")
    assert replica() == running and kms.read_secrets(client) == {"early"}

    hangar("stop", "a")
    eventually(lambda: not kms.reports(hangar, "a"))


def unready(hangar):
    """By the API server's own check, which it makes every 20 s at most."""
    asking = hangar.start("kubectl", "a", "--", "get", "--raw=/readyz/kms-providers")
    asking.communicate()
    return asking.returncode


def test_a_strangers_plugin_works_and_only_the_manager_can_call_it(hangar, tmp_path):
    hangar("create", "a")
    kms.put_secret(client := hangar.client("a"), "early")
    hangar("encrypt", "a", *stranger(tmp_path))
    assert set(kms.forms(hangar, "a")) == {"k8s:enc:kms:v2:k1"}
    assert kms.read_secrets(client) == {"early"}
    eventually(lambda: [r["remoteKeyID"] for r in kms.reports(hangar, "a")] == ["stranger-1"])

    words = [
        w
        for pids in hangar.processes().values()
        for p in pids
        for w in psutil.Process(p).cmdline()
    ]
    (port,) = (int(word.partition("=")[2]) for word in words if word.startswith("--relay-port="))
    context = tls.client_context(hangar.secret("a-encryption-keys")["relay-ca.crt"])
    plain = socket.create_connection(("127.0.0.1", port), timeout=10)
    heard = b""
    with context.wrap_socket(plain, server_hostname="localhost") as caller, suppress(OSError):
        heard = caller.recv(1)
    assert not heard, "gRPC greets whoever is let in"


def test_the_plugin_serves_an_api_server_that_it_did_not_start(hangar, hsm, tmp_path):
    hsm.add_key("alone", 1)
    hangar.env["SOFTHSM2_CONF"], path = str(hsm.config), tmp_path / "s"
    plugin = hangar.start("kms-plugin", f"--socket={path}", *hsm.flags("alone"))
    try:
        eventually(path.exists)
        assert stat.S_IMODE(path.stat().st_mode) == 0o700
        second = hangar("kms-plugin", f"--socket={path}", *hsm.flags("alone"), status=2)
        assert "Another program" in second.stderr
        (config := tmp_path / "config.yaml").write_text(
            "apiVersion: apiserver.config.k8s.io/v1\nkind: EncryptionConfiguration\nresources: ["
            "{resources: [secrets], providers: ["
            f"{{kms: {{apiVersion: v2, name: own, endpoint: 'unix://{path}'}}}}]}}]"
        )
        own = {"extraArgs": {"apiServer": [f"--encryption-provider-config={config}"]}}
        hangar.apply(tenant_manifest("a", 1, deployment=own))
        kms.put_secret(hangar.client("a"), "first")
        hsm.add_key("alone", 2)
        hangar("stop", "a")
        hangar("start", "a")
        kms.put_secret(hangar.client("a"), "second")
        first, second = kms.stored(hangar, "a")
        assert b"pkcs11:alone:01" in first and b"pkcs11:alone:02" in second
        assert kms.read_secrets(hangar.client("a")) == {"first", "second"}
        assert "its own --encryption-provider-config" in hangar("encrypt", "a", status=1).stderr
        hangar("decrypt", "a")
        assert "would not open under" in hangar("clone", "a", "b", status=1).stderr
    finally:
        plugin.terminate()
        told = plugin.communicate()
    assert plugin.returncode == 0 and kms.PIN not in str(told)
