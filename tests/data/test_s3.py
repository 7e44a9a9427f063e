"""S3 with the credentials and the rights that Amazon's users have."""

import asyncio
import http.client
import os
import ssl
from contextlib import closing
from http.server import BaseHTTPRequestHandler

import pytest

from hangar._pki.certificates import Authority, Identity
from hangar._storage.stores import Bucket

from harness import minio, tenant_manifest
from harness.home import Hangar, temporary_home
from harness.web import running

DENIED = b"<Error><Code>AccessDenied</Code></Error>"


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def answer(self, status, body, headers=()):
        self.send_response(status)
        for name, value in (dict(headers) | {"Content-Length": len(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)


@pytest.fixture(scope="module")
def bucket(tmp_path_factory):
    directory = tmp_path_factory.mktemp("minio")
    with minio.running(minio.install(directory / "program"), directory) as place:
        yield place


@pytest.fixture(scope="module")
def user(tmp_path_factory, bucket):
    """Makes commands with more variables. The metadata service is always a mock with no role."""

    class NoRole(Handler):
        def do_PUT(self):
            self.answer(404, b"")

    with running(NoRole) as metadata, pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patch.delenv(name)
        patch.setenv("AWS_METADATA_ENDPOINT", metadata.url)
        usual = {"AWS_ENDPOINT_URL": bucket["endpoint"], "HANGAR_PASSPHRASE": "words"}
        with temporary_home(tmp_path_factory.mktemp("s3")) as hangar:
            hangar.apply(tenant_manifest("t"))
            yield lambda **more: Hangar(hangar.directory, **usual | more)


@pytest.fixture
def keys():
    return {name: value.decode() for name, value in minio.KEYS.items()}


def there_and_back(hangar, name):
    url = f"s3://backups/{name}"
    hangar("backup", "t", f"--to={url}")
    assert "Choose another name" in hangar("backup", "t", f"--to={url}", status=1).stderr
    hangar("restore", name, f"--from={url}")
    assert hangar.tenant(name)["spec"]["kubernetes"] == hangar.tenant("t")["spec"]["kubernetes"]


def test_a_session_token(user, bucket):
    there_and_back(user(**minio.session(bucket)), "session")


def test_a_secrets_keys_get_nothing_of_the_managers_own(user, bucket, monkeypatch):
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"):
        monkeypatch.setenv(name, "the-managers")
    store = Bucket(bucket["endpoint"], "backups", None, True, minio.KEYS)
    assert asyncio.run(store.has("absent")) is False  # MinIO would refuse any of the three.


def test_a_web_identity(user, bucket, tmp_path):
    asked = []

    class Sts(Handler):
        def do_POST(self):
            asked.append(
                self.path + str(self.rfile.read(int(self.headers["Content-Length"] or 0)))
            )
            answer = minio.assume_role(bucket).replace("AssumeRole", "AssumeRoleWithWebIdentity")
            self.answer(200, answer.encode())

    authority = Authority.create("sts")
    pair = authority.issue(Identity("sts", hosts=frozenset(["127.0.0.1"])))
    (tmp_path / "pair").write_bytes(pair.certificate + pair.key)
    (tmp_path / "ca").write_bytes(authority.pair.certificate)
    (tmp_path / "token").write_text("from-the-ci")
    (context := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).load_cert_chain(tmp_path / "pair")
    with running(Sts, context) as sts:
        hangar = user(
            AWS_WEB_IDENTITY_TOKEN_FILE=str(tmp_path / "token"),
            AWS_ROLE_ARN="arn:aws:iam::1:role/backups",
            AWS_ENDPOINT_URL_STS=sts.url,
            SSL_CERT_FILE=str(tmp_path / "ca"),
            TMPDIR=str(tmp_path),
        )
        there_and_back(hangar, "web")
    assert "WebIdentityToken=from-the-ci" in asked[0]
    assert {path.name for path in tmp_path.iterdir()} == {"pair", "ca", "token"}


def test_without_credentials_it_says_what_it_looked_for(user):
    refusal = user()("restore", "u", "--from=s3://backups/none", status=1).stderr
    assert "neither AWS_ACCESS_KEY_ID, a web identity nor a role" in refusal


@pytest.mark.parametrize("may_read", [True, False])
def test_the_default_region_and_a_role_that_may_not_list(user, bucket, keys, may_read):
    signed = []

    class Amazon(Handler):
        """MinIO, except that a missing key is 403."""

        def do_GET(self):
            signed.append(self.headers["Authorization"])
            body = self.rfile.read(int(self.headers["Content-Length"] or 0))
            with closing(http.client.HTTPConnection(bucket["endpoint"][7:])) as far:
                far.request(self.command, self.path, body, self.headers)
                answer = far.getresponse()
                if self.command == "GET" and (answer.status == 404 or not may_read):
                    return self.answer(403, DENIED)
                return self.answer(answer.status, answer.read(), answer.getheaders())

        do_PUT = do_POST = do_GET

    with running(Amazon) as amazon:
        hangar = user(AWS_ENDPOINT_URL=amazon.url, AWS_DEFAULT_REGION="eu-north-1", **keys)
        to = f"--to=s3://backups/unlisted-{may_read}"
        hangar("backup", "t", to)
        assert "Choose another name" in hangar("backup", "t", to, status=1).stderr
        assert "There is no" in hangar("restore", "u", "--from=s3://backups/no", status=2).stderr
    assert all("/eu-north-1/s3/" in header for header in signed)
