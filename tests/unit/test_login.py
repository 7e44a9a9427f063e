import json

import pytest

from hangar._kube import kubeconfig
from hangar._kube.login import Login
from hangar._support.errors import BadInput, HangarError


def config(**user):
    entries = {"cluster": {"server": "https://hub.test"}, "user": user}
    entries["context"] = {"cluster": "it", "user": "it"}
    listed = {f"{kind}s": [{"name": "it", kind: entry}] for kind, entry in entries.items()}
    return json.dumps(listed | {"current-context": "it"}).encode()


@pytest.mark.parametrize("user", [{"exec": {"command": "true"}}, {"tokenFile": "/etc/hostname"}])
def test_one_from_a_secret_names_no_program_and_no_file(user):
    with pytest.raises(BadInput, match="has no https server with"):
        kubeconfig.parse(config(**user), "a Secret")


@pytest.mark.parametrize(("expiry", "due"), [("2000-01-01T00:00:00Z", True), (None, False)])
def test_a_plugin_is_asked_again_once_its_token_expires_or_is_refused(tmp_path, expiry, due):
    answer = json.dumps({"status": {"token": "given", "expirationTimestamp": expiry}})
    login = Login(
        kubeconfig.parse(config(exec={"command": "echo", "args": [answer]}), "it", tmp_path)
    )
    login.renew()
    assert (login.headers["Authorization"], login.is_due) == ("Bearer given", due)
    login.heed(401)
    assert login.is_due


@pytest.mark.parametrize(
    ("command", "cause"),
    [("false", "status 1"), ("true", "no ExecCredential"), ("./none", "no such")],
)
def test_a_failing_plugin_is_named(tmp_path, command, cause):
    with pytest.raises(HangarError, match=cause):
        Login(kubeconfig.parse(config(exec={"command": command}), "it", tmp_path)).renew()
