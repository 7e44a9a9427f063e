"""The real Vault and SoftHSM, and a client that watches over Secrets."""

import base64
import http.client
import itertools
import json
import os
import subprocess
import sys
import threading
from collections import Counter
from contextlib import ExitStack, suppress
from pathlib import Path
from urllib.parse import urlsplit

from hangar._binaries import conda
from hangar._binaries.cache import Cache
from hangar._kube.objects import SECRET, dig, encode_data
from hangar._pki.certificates import Authority, Identity
from hangar._support import ports, tls

from harness import eventually, require
from harness.home import full
from harness.names import ENCRYPTION
from harness.objects import condition_of, secret_data
from harness.writer import send

SOFTHSM = Path("/usr/lib/softhsm/libsofthsm2.so")
PIN = "open-sesame-1234"
POLICY = """
path "transit/keys/*" { capabilities = ["read"] }
path "transit/encrypt/*" { capabilities = ["update"] }
path "transit/decrypt/*" { capabilities = ["update"] }
"""


def install_vault(prefix):
    conda.install(Cache.from_environment(), "vault", prefix)
    return prefix / "bin/vault"


class Vault:
    """With TLS, the Transit engine and AppRole. It keeps its data over a restart."""

    def __init__(self, program, directory, host="127.0.0.1"):
        self.directory, self._host, self._port = directory, host, ports.allocate(())
        self.address = f"https://{host}:{self._port}"
        self.ca, self._keys = directory / "ca.crt", {}
        self._program = program
        authority = Authority.create("vault-ca")
        pair = authority.issue(Identity("vault", hosts=frozenset([host, "vault.test"])))
        self.ca.write_bytes(authority.pair.certificate)
        (pem := directory / "server.pem").write_bytes(pair.certificate + pair.key)
        listener = {"address": f"{host}:{self._port}", "tls_cert_file": pem, "tls_key_file": pem}
        config = {
            "storage": {"file": {"path": directory / "data"}},
            "listener": {"tcp": listener},
            "api_addr": self.address,
            "disable_mlock": True,
        }
        (directory / "config.json").write_text(json.dumps(config, default=str))

    def __enter__(self):
        with ExitStack() as stack:
            stack.callback(self.stop)
            self.start()
            self("sys/mounts/transit", type="transit")
            self("sys/auth/approle", type="approle")
            self("sys/policies/acl/kms", policy=POLICY)
            stack.pop_all()
        return self

    def __exit__(self, *_):
        self.stop()

    def start(self):
        command = [self._program, "server", "-config=config.json"]
        quiet = dict.fromkeys(("stdout", "stderr"), subprocess.DEVNULL)
        self._process = subprocess.Popen(command, cwd=self.directory, **quiet)

        def answers():
            with suppress(OSError):
                return self("sys/seal-status", "GET")

        eventually(answers)
        self._keys = self._keys or self("sys/init", secret_shares=1, secret_threshold=1)
        self("sys/unseal", key=self._keys["keys"][0])

    def stop(self):
        self._process.kill()
        self._process.wait()

    def __call__(self, path, method="POST", **body):
        context = tls.client_context(self.ca.read_bytes())
        connection = http.client.HTTPSConnection(self._host, self._port, context=context)
        headers = {"X-Vault-Token": self._keys.get("root_token", "")}
        connection.request(method, f"/v1/{path}", json.dumps(body) if body else None, headers)
        response = connection.getresponse()
        answer = response.read()
        connection.close()
        assert response.status < 300, answer
        return json.loads(answer or "{}")

    def _file(self, text):
        path = self.directory / os.urandom(4).hex()
        path.write_bytes(f"\ufeff{text}\r\n".encode())
        return path

    def token(self, **settings):
        """One that lasts, unless there are other settings."""
        lasting = {"no_parent": True, "period": "1h"}
        made = self("auth/token/create", policies=["kms"], **(settings or lasting))
        return {"token": self._file(made["auth"]["client_token"]), "ca.crt": self.ca}

    def app_role(self, name, **settings):
        self(role := f"auth/approle/role/{name}", token_policies=["kms"], **settings)
        return {
            "role-id": self._file(self(f"{role}/role-id", "GET")["data"]["role_id"]),
            "secret-id": self._file(self(f"{role}/secret-id")["data"]["secret_id"]),
            "ca.crt": self.ca,
        }

    def flags(self, key, credentials=None):
        self(f"transit/keys/{key}")
        given = ["--provider=vault", f"--address={self.address}", f"--key={key}"]
        return given + credential_flags(credentials or self.token())


def credential_flags(files):
    return [f"--credential={name}={path}" for name, path in files.items()]


class SoftHsm:
    def __init__(self, directory):
        require(SOFTHSM.exists(), "Debian's softhsm2")
        (directory / "tokens").mkdir()
        self.config, self.pin = directory / "softhsm2.conf", directory / "pin"
        self.config.write_text(f"directories.tokendir = {directory / 'tokens'}\n")
        self.pin.write_text(PIN)
        self.env = os.environ | {"SOFTHSM2_CONF": str(self.config)}
        made = ["--init-token", "--free", "--label=hangar", f"--pin={PIN}", "--so-pin=officer"]
        subprocess.run(["softhsm2-util", *made], env=self.env, check=True, capture_output=True)

    def add_key(self, label, number):
        program = f"""if True:
            import pkcs11
            token = pkcs11.lib({str(SOFTHSM)!r}).get_token(token_label="hangar")
            with token.open(rw=True, user_pin={PIN!r}) as session:
                session.generate_key(
                    pkcs11.KeyType.AES, 256, id=bytes([{number}]), label={label!r}, store=True
                )"""
        subprocess.run([sys.executable, "-c", program], env=self.env, check=True)

    def flags(self, label):
        place = [f"--module={SOFTHSM}", "--token=hangar", f"--key={label}"]
        return ["--provider=pkcs11", *place, f"--credential=pin={self.pin}"]

    @property
    def env_flag(self):
        return f"--env=SOFTHSM2_CONF={self.config}"


def encryption(hangar, name):
    return hangar.hub.get(ENCRYPTION, full(name))


def until_reason(hangar, name, reason, condition="Ready"):
    def message():
        found = condition_of(encryption(hangar, name), condition)
        return found.get("reason") == reason and found["message"]

    return eventually(message, 180)


def reports(hangar, name):
    return dig(encryption(hangar, name), "status.encryptionStatus.healthReports", [])


def stored(hangar, name, directory="secrets/"):
    """The values in the default datastore, by the real etcdctl."""
    prefix = dig(hangar.tenant(name), "status.storage.prefix") or f"/{hangar.schema(name)}"
    answer = hangar.etcdctl("get", "--prefix", "-w", "json", f"{prefix}/{directory}")
    return [base64.b64decode(item["value"]) for item in json.loads(answer.stdout).get("kvs", [])]


def forms(hangar, name, directory="secrets/"):
    """How many values begin in each way, up to the key's number."""
    return Counter(
        value.partition(b"-")[0].decode() if value.startswith(b"k8s:enc:") else "plain"
        for value in stored(hangar, name, directory)
    )


def put_secret(client, name):
    client.create(SECRET, SECRET.new(f"default/{name}", data=encode_data({"is": name.encode()})))


def read_secrets(client):
    """Their names, once it has seen that each holds its own."""
    items = client.list(SECRET, "default")["items"]
    assert all(secret_data(s) == {"is": s["metadata"]["name"].encode()} for s in items)
    return {secret["metadata"]["name"] for secret in items}


class SecretUser:
    """Keeps writing Secrets, and reading them on another connection."""

    def __init__(self, access):
        self.written, self.errors = [], []
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._work)
        context = tls.client_context(access.ca, access.certificate, access.key)
        self._connections = [
            http.client.HTTPSConnection(
                urlsplit(access.server).netloc, context=context, timeout=60
            )
            for _ in range(2)
        ]

    def __enter__(self):
        self._thread.start()
        eventually(lambda: self.written)
        return self

    def __exit__(self, *_):
        self._done.set()
        self._thread.join()

    def _work(self):
        writer, reader = self._connections
        for number in itertools.count():
            name = f"used-{number}"
            body = SECRET.new(name, data=encode_data({"is": name.encode()}))
            if self._ask(writer, "POST", "default/", json.dumps(body)):
                self.written.append(name)
                self._ask(reader, "GET", f"default/{name}")
                self._ask(
                    reader, "GET", f"default/{self.written[number // 2 % len(self.written)]}"
                )
            if self._done.wait(0.2):
                return

    def _ask(self, connection, method, key, body=None):
        status, answer = send(connection, method, SECRET.path(key), body)
        if status not in (200, 201):
            self.errors.append((method, key, status, answer))
        return status in (200, 201)
