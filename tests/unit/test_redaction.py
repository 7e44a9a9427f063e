import base64
import json
import random
import string
from urllib.parse import quote

import pytest

from hangar._client.diagnosis.redaction import Redactor
from hangar._kube.objects import POD, SECRET, encode_data


@pytest.mark.parametrize(
    "line",
    [
        "password=SECRET",
        "DB_PASSWORD: SECRET",
        '{"apiKey":"SECRET and more"}',
        r'{"msg":"login {\"client_secret\":\"SECRET\"}"}',
        "--vault-token SECRET",
        "Authorization: Basic SECRET",
        "sent Bearer SECRET",
        "at Authorization: Token SECRET",
        "got map[Accept:[x] X-Api-Key:[SECRET]]",
        "db:\n  password: |\n    first\n    SECRET\n  host: x",
        "password: open SECRET now",
        "with ENCRYPTION_KEY_BASE=SECRET set",
        "env:\n- name: DB_PASSWORD\n  value: SECRET",
        "<password>SECRET</password>",
        "\x1b[36mpassword\x1b[0m=SECRET",
        'keyName="x" password=SECRET',
        "postgres://u:SECRET@db/x",
        "u:SECRET@tcp(db:3306)/x",
        '{"auths":{"r":{"auth":"SECRET"}}}',
        "-----BEGIN EC PRIVATE KEY-----\nSECRET",
        "eyJhbGciOiJub25lIn0.eyJzdWIiOiJ4In0.SECRET",
    ],
)
def test_a_credential_is_known_by_its_surroundings(line):
    assert "sesame" not in Redactor().text(line.replace("SECRET", "sesame-seed"))


@pytest.mark.parametrize(
    "line",
    [
        '"error":"auth: user not found"',
        "GET /apis/apiextensions.k8s.io/v1/customresourcedefinitions/kites.example.com",
        "ValidatingAdmissionPolicyBinding default/web-69b467f46f-bbgwz",
        "--token-auth-file=/etc/tokens --service-account-key-file=/sa.pub",
        "Secret default/lost-peers does not exist. Create it.",
        "uid 0b7a3f6e-5c1d-4a8e-9f21-7d4c2b9e6a10 image app@sha256:" + "ab12" * 16,
        "system.supervisor/supervisor.0.log",
        "unknown flag: --bogus-password (correct its flags)",
        'secretName: db-login key="a/b"',
    ],
)
def test_what_is_no_credential_stays(line):
    assert Redactor().text(line) == line


@pytest.mark.parametrize("seed", range(100))
def test_a_secrets_value_goes_in_every_spelling(seed):
    chance = random.Random(seed)
    alphabet = string.ascii_lowercase + string.digits + ' "\\/&%é'
    value = "x" + "".join(chance.choices(alphabet, k=chance.randrange(8, 40))) + "y"
    redactor = Redactor()
    redactor.take(SECRET.new("default/s", data=encode_data({"v": value.encode()})))
    for spelling in (value, quote(value, ""), json.dumps(value)[1:-1], value.encode().hex()):
        assert redactor.text(f"a {spelling} b") == "a [removed] b"
    before, after = (chance.randbytes(chance.randrange(5)) for _ in "ab")
    left = redactor.text(base64.b64encode(before + value.encode() + after).decode())
    assert len(left.replace("[removed]", "")) <= (len(before) + len(after)) * 4 // 3 + 6


def test_a_password_that_is_also_a_name_is_not_given_away():
    redactor = Redactor()
    redactor.take(SECRET.new("default/postgres", data=encode_data({"password": b"postgres"})))
    assert redactor.text("Secret default/postgres") == "Secret default/postgres"


def test_taking_an_object_leaves_the_original():
    pod = POD.new(
        "default/p", spec={"env": [{"name": "TOKEN", "value": "sesame"}], "secretName": "s"}
    )
    assert Redactor().take(pod)["spec"] == {
        "env": [{"name": "TOKEN", "value": "[removed]"}],
        "secretName": "s",
    }
    assert pod["spec"]["env"][0]["value"] == "sesame"


@pytest.mark.parametrize(
    ("held", "logged"),
    [
        ("Xk9QmZ2LpR7TvB4NcW8HdJ5Ys!sesame#9", "Xk9QmZ2LpR7TvB4NcW8HdJ5Ys!sesame#9"),
        ("A=other-thing\nB=sesame-seed", "sesame-seed"),
        ('{"k":"sesame-seed"}', "sesame-seed"),
        ("p&sesame<9", r"p\u0026sesame\u003c9"),
        ("sesame12", "[115 101 115 97 109 101 49 50]"),
        ("sesame", "\x1b[31msesame"),
    ],
)
def test_a_part_of_a_secret_goes_however_it_is_printed(held, logged):
    (redactor := Redactor()).take(SECRET.new("default/s", data=encode_data({"v": held.encode()})))
    assert redactor.text(f"got {logged}").strip("[]") in ("got [removed", "got [[removed")


@pytest.mark.parametrize(
    "fields",
    [
        {"apiVersion": "example.com/v1", "kind": "Secret", "spec": {"password": "sesame"}},
        *({"data": {name: "sesame"}} for name in ("DB_PASSWORD_PROD", "STRIPE_KEY", "dbPass")),
        {"spec": {"tokens": ["sesame"], "credentials": {"admin": "sesame"}}},
    ],
)
def test_a_field_is_known_by_its_name(fields):
    assert "sesame" not in str(Redactor().take({"metadata": {"name": "a"}} | fields))
