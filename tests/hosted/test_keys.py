"""Encryption and the rotation of a CA, with the manager and the plugins in pods."""

import json

import pytest

from hangar._kube.objects import DEPLOYMENT, NAMESPACE, key_of
from hangar._kube.verbs import ApiError

from harness import eventually, kms, sandbox, tenant_manifest
from harness.names import ENCRYPTION


def test_a_tenant_is_encrypted_by_vault_cloned_and_given_a_new_ca(host, tmp_path):
    hangar = host.hangar
    hangar.apply(tenant_manifest("t", 1))
    kms.put_secret(hangar.client("t"), "early")
    with kms.Vault(host.home.directory / "vault/bin/vault", tmp_path, sandbox.UPLINK) as vault:
        flags = vault.flags("hosted", login := vault.token())
        assert "with 404" in hangar("encrypt", "t", *flags, "--key=absent", status=1).stderr
        with kms.SecretUser(hangar.access("t")) as user:
            assert "under key 1 (vault)" in hangar("encrypt", "t", *flags).stderr
        assert user.errors == []
        hangar.hub.patch(ENCRYPTION, "default/t", {"spec": {"healthIntervalSeconds": 2}})
        (pod,) = pods = host.pods("t")
        seen = [(pod["metadata"]["name"], "Healthy")]
        eventually(
            lambda: [(r["nodeName"], r["status"]) for r in kms.reports(hangar, "t")] == seen
        )
        assert login["token"].read_text("utf-8-sig").strip() not in json.dumps(pods)

        hangar("clone", "t", "twin")
        assert kms.read_secrets(hangar.client("twin")) == {"early", *user.written}
        hangar("delete", "twin")
        hangar("decrypt", "t")
    eventually(
        lambda: not [d for d in hangar.hub.list(DEPLOYMENT)["items"] if "kms." in key_of(d)]
    )

    old = hangar.client("t")
    hangar("rotate", "t", "ca")
    assert kms.read_secrets(old) == {"early", *user.written}
    hangar("rotate", "t", "ca", "--finish")
    assert hangar.client("t").list(NAMESPACE)["items"]
    with pytest.raises(ApiError, match=r"Unauthorized|anonymous"):
        old.list(NAMESPACE)
