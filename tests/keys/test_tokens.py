"""A Vault token must not end unnoticed, as the tenant's Secrets are then unreadable."""

import time
from datetime import UTC, datetime, timedelta

import pytest

from harness import eventually, kms, tenant_manifest
from harness.home import manager
from harness.objects import condition_of


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"no_parent": True, "ttl": "1h"}, "however often it is renewed"),
        ({"no_parent": True, "period": "1h", "explicit_max_ttl": "9h"}, "however often"),
        ({"no_parent": True, "period": "1h", "no_default_policy": True}, "default policy"),
        ({"period": "1h"}, "when its parent token does"),
    ],
)
def test_a_token_that_will_end_is_refused(hangar, vault, settings, cause):
    hangar.put(tenant_manifest("a"))
    flags = vault.flags("ending", vault.token(**settings))
    refusal = hangar("encrypt", "a", *flags, status=1).stderr
    assert cause in refusal and "--allow-expiring-token" in refusal
    assert set(hangar.secret("a-encryption-keys")) == {"keyring"}


def test_one_that_is_allowed_is_reported_until_it_is_replaced(hangar, vault):
    hangar.put(tenant_manifest("a"))
    login, began = vault.token(no_parent=True, ttl="1h"), datetime.now(UTC)
    hangar("encrypt", "a", *vault.flags("allowed", login), "--allow-expiring-token")
    said = kms.until_reason(hangar, "a", "LimitedLifetime", "TokenExpiring")
    ends = [
        start + timedelta(hours=768, seconds=slack) for start, slack in ((began, -5), (began, 5))
    ]
    assert any(f"ends on {end:%Y-%m-%d}" in said for end in ends)
    assert said in hangar("describe", "a").stdout
    assert 'hangar_kms_token_expiring{tenant="default/a"} 1' in manager(hangar, "/metrics")
    token = login["token"].read_text("utf-8-sig").strip()
    assert vault("auth/token/lookup", token=token)["data"]["ttl"] <= 3600

    hangar("encrypt", "a", f"--credential=token={vault.token()['token']}")
    kms.until_reason(hangar, "a", "AsExpected", "TokenExpiring")


def test_a_stopped_tenants_token_is_renewed_and_its_end_is_reported(hangar, vault):
    hangar.put(tenant_manifest("a"))
    vault("auth/token/roles/short", token_period="12s", orphan=True)
    made = vault("auth/token/create/short", policies=["kms"])["auth"]["client_token"]
    (file := hangar.directory / "token").write_text(made)
    hangar("encrypt", "a", *vault.flags("stopped", {"token": file, "ca.crt": vault.ca}))
    since = time.time()

    def renewed_at():
        return vault("auth/token/lookup", token=made)["data"]["last_renewal_time"]

    eventually(lambda: renewed_at() > since + 6)
    assert condition_of(kms.encryption(hangar, "a"), "TokenExpiring")["status"] == "False"
    vault("auth/token/revoke", token=made)
    # That was in the middle of a renewal, which Vault may refuse with 400. The next gets 403.
    eventually(lambda: "403" in kms.until_reason(hangar, "a", "NotRenewed", "TokenExpiring"))
