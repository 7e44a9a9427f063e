"""A client's credentials, which may be replaced while it runs."""

import json
import os
import ssl
import subprocess
import time
from datetime import datetime

from hangar import __version__
from hangar._kube.kubeconfig import Access
from hangar._kube.objects import Object
from hangar._support import tls
from hangar._support.errors import BadInput, HangarError

_RENEW_EARLY_SECONDS = 30


def _ask(plugin: Object) -> Object:
    request = {"apiVersion": plugin.get("apiVersion"), "kind": "ExecCredential"}
    env = {"KUBERNETES_EXEC_INFO": json.dumps(request | {"spec": {"interactive": False}})}
    try:
        env |= {variable["name"]: variable["value"] for variable in plugin.get("env") or []}
        command = [plugin["command"], *(plugin.get("args") or [])]
        done = subprocess.run(
            command, env=os.environ | env, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE
        )
        if not done.returncode:
            return dict(json.loads(done.stdout)["status"])
        cause = f"it exits with status {done.returncode}"
    except OSError as error:
        cause = str(error.strerror).lower()
    except (KeyError, TypeError, ValueError):
        cause = "it gives no ExecCredential"
    raise HangarError(
        f"The kubeconfig's credential plugin {plugin['command']} fails: {cause}. "
        "Check that kubectl works with it."
    )


class Login:
    def __init__(self, access: Access) -> None:
        self._access = access
        self._renew_at = 0.0
        self._use(access.certificate, access.key, access.token)

    @property
    def is_due(self) -> bool:
        return bool(self._access.plugin) and time.time() > self._renew_at

    @property
    def headers(self) -> dict[str, str]:
        headers = {"Accept": "application/json", "User-Agent": f"hangar/{__version__}"}
        # Each time, as a kubelet replaces the file before the token in it expires.
        file = self._access.token_file
        token = file.read_text().strip() if file else self._token
        return headers | ({"Authorization": f"Bearer {token}"} if token else {})

    def headers_with(self, more: dict[str, str]) -> list[tuple[str, str]]:
        """All that a request needs."""
        return [*(self.headers | more).items(), *self._access.impersonation]

    def renew(self) -> None:
        """Runs the plugin."""
        assert self._access.plugin
        given = _ask(self._access.plugin)
        certificate, key = given.get("clientCertificateData", ""), given.get("clientKeyData", "")
        self._use(certificate.encode(), key.encode(), given.get("token", ""))
        expiry = datetime.fromisoformat(given.get("expirationTimestamp") or "9000-01-01")
        self._renew_at = expiry.timestamp() - _RENEW_EARLY_SECONDS

    def heed(self, status: int) -> None:
        if status == 401:
            self._renew_at = 0

    def _use(self, certificate: bytes, key: bytes, token: str) -> None:
        self._token = token
        try:
            self.tls = tls.client_context(self._access.ca, certificate, key)
        except ssl.SSLError as error:
            raise BadInput(
                f"The certificates in the kubeconfig for {self._access.server} are unusable: "
                f"{error.reason or 'not PEM'}. Export it again."
            ) from error
        if self._access.skips_tls_verify:
            self.tls.check_hostname = False
            self.tls.verify_mode = ssl.CERT_NONE
