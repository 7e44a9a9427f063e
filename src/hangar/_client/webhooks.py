"""Leading an API server's webhook calls to a program on this machine."""

from pathlib import Path
from typing import NamedTuple, Self

from hangar._kube.manifest_files import Document
from hangar._kube.objects import CRD, Object, dig, encode_data
from hangar._pki.certificates import Authority, Identity
from hangar._support import ports
from hangar._support.address import LOOPBACK
from hangar._support.errors import BadInput
from hangar._support.files import make_private_directory, write_private

USUAL_PORT = 9443

ADMISSION = ("MutatingWebhookConfiguration", "ValidatingWebhookConfiguration")
_USUAL_DIRECTORY = "k8s-webhook-server/serving-certs"
"""controller-runtime looks there, under TMPDIR."""


class Webhooks(NamedTuple):
    """Where a program is to serve its webhooks, on 127.0.0.1."""

    port: int
    cert_dir: Path
    """It has tls.crt, tls.key and ca.crt."""

    @classmethod
    def create(cls, directory: Path, port: int) -> Self:
        if port not in range(65536):
            raise BadInput(
                f"The webhooks' port is {port!r}. Give 1 to 65535, or 0 for a free one."
            )
        ca = Authority.create("webhooks")
        pair = ca.issue(Identity("webhooks", hosts=frozenset([LOOPBACK, "localhost"])))
        cert_dir = make_private_directory(directory / _USUAL_DIRECTORY)
        files = {"tls.crt": pair.certificate, "tls.key": pair.key, "ca.crt": ca.pair.certificate}
        for name, content in files.items():
            write_private(cert_dir / name, content)
        return cls(port or ports.allocate(()), cert_dir)

    @property
    def env(self) -> dict[str, str]:
        return {
            "HANGAR_WEBHOOK_PORT": str(self.port),
            "HANGAR_WEBHOOK_CERT_DIR": str(self.cert_dir),
            "TMPDIR": str(self.cert_dir.parents[1]),
        }


def _to_host(webhook: Object, served: Webhooks) -> Object:
    if dig(webhook, "clientConfig.service") is None:
        return webhook
    url = f"https://{LOOPBACK}:{served.port}{dig(webhook, 'clientConfig.service.path', '')}"
    ca = encode_data({"caBundle": (served.cert_dir / "ca.crt").read_bytes()})
    return webhook | {"clientConfig": {"url": url} | ca}


def wired(document: Document, served: Webhooks) -> Document:
    """With a URL on this machine in place of each webhook's Service."""
    resource = document.resource
    if resource["kind"] in ADMISSION and isinstance(listed := resource.get("webhooks"), list):
        resource = resource | {"webhooks": [_to_host(webhook, served) for webhook in listed]}
    elif resource["kind"] == CRD.name and (webhook := dig(resource, "spec.conversion.webhook")):
        conversion = resource["spec"]["conversion"] | {"webhook": _to_host(webhook, served)}
        resource = resource | {"spec": resource["spec"] | {"conversion": conversion}}
    return document._replace(resource=resource)
