"""The credentials with which a node's kubelet belongs to its cluster."""

import base64
import re
import time
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from hangar._helper import init, rootfs
from hangar._local_cluster import Renewal

_KUBECONFIG = "etc/kubernetes/kubelet.conf"
_CA = "etc/kubernetes/pki/ca.crt"
_SERVING = "var/lib/kubelet/pki/kubelet-server-current.pem"
_RENEWED = "kubelet-client-hangar-{}.pem"


class Certificate(NamedTuple):
    expiry: float = 0
    issuer: str = ""


@lru_cache(maxsize=256)
def _load(path: Path, _modified: int) -> Certificate:
    from cryptography import x509

    try:
        loaded = x509.load_pem_x509_certificate(path.read_bytes())
    except ValueError:
        return Certificate()
    return Certificate(loaded.not_valid_after_utc.timestamp(), loaded.issuer.rfc4514_string())


def certificate_of(root: Path) -> Certificate | None:
    link = root / init.CERTIFICATE
    try:
        path = link.with_name(link.readlink().name)
        return _load(path, path.stat().st_mtime_ns)
    except OSError:
        return None


def has_joined(root: Path) -> bool:
    held = certificate_of(root) or Certificate()
    return (root / _KUBECONFIG).exists() and held.expiry > time.time()


def has_serving_certificate(root: Path) -> bool:
    return (root / _SERVING).is_symlink()


def forget(root: Path) -> None:
    flags = "var/lib/kubelet/kubeadm-flags.env"
    for path in (_KUBECONFIG, init.CERTIFICATE, _SERVING, _CA, flags):
        rootfs.within(root, path).unlink(missing_ok=True)


def trust(root: Path, bundle: str) -> None:
    """A kubelet reads this again by itself."""
    rootfs.write(root, _CA, bundle)


def prepare(root: Path, renewal: Renewal) -> None:
    """For the node's first process to put in force."""
    if not (kubeconfig := rootfs.within(root, _KUBECONFIG)).is_symlink():
        line = f"certificate-authority-data: {base64.b64encode(renewal.ca.encode()).decode()}"
        text = re.sub(r"certificate-authority-data: \S+", line, kubeconfig.read_text())
        rootfs.write(root, _KUBECONFIG, text, 0o600)
    link = rootfs.within(root, init.NEXT_CERTIFICATE)
    path = Path("/", init.CERTIFICATE).with_name(_RENEWED.format(time.time_ns()))
    rootfs.write(root, str(path), renewal.identity, 0o600)
    link.unlink(missing_ok=True)
    link.symlink_to(path)
    rootfs.within(root, _SERVING).unlink(missing_ok=True)  # So that it asks the new CA for one.
