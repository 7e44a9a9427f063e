"""The certificates of the hub and of the default datastore, kept as files in the home."""

from pathlib import Path

from hangar._api import names
from hangar._embedded.manifest import Manifest
from hangar._kube import kubeconfig
from hangar._pki import keys
from hangar._pki.certificates import YEAR, Authority, Identity, KeyPair
from hangar._support import yamltext
from hangar._support.address import LOOPBACK
from hangar._support.errors import HangarError
from hangar._support.files import write_private
from hangar._support.home import Home

_LOCAL = frozenset([LOOPBACK, "localhost"])
_ETCD = {"server": Identity("etcd", hosts=_LOCAL, also_client=True), "client": Identity("root")}

# Separate CAs: a tenant holds a certificate from the datastore's, which must open nothing else.
_AUTHORITIES = {
    "hub": {
        "server": Identity("hangar-hub", hosts=_LOCAL),
        "client": Identity("hangar-admin", ("system:masters",)),
    },
    "hub-etcd": _ETCD,
    "datastore": _ETCD,
    "peer": {"server": Identity("etcd-peer", hosts=_LOCAL, also_client=True)},
}


def read_pair(home: Home, name: str) -> KeyPair:
    """`name` is like "hub/ca"."""
    return KeyPair(*(_read(home.pki / f"{name}.{ending}") for ending in ("crt", "key")))


def _read(path: Path) -> bytes:
    return path.read_bytes() if path.exists() else b""


def _write_pair(home: Home, name: str, pair: KeyPair) -> None:
    write_private(home.pki / f"{name}.key", pair.key)
    write_private(home.pki / f"{name}.crt", pair.certificate)


def _ensure_authority(home: Home, name: str) -> Authority:
    if not (home.pki / name / "ca.crt").exists():
        _write_pair(home, f"{name}/ca", Authority.create(f"hangar-{name}-ca", years=50).pair)
    try:
        return Authority(read_pair(home, f"{name}/ca"))
    except ValueError as error:
        raise HangarError(
            f"The CA in {home.pki / name} is unusable: {error}. Restore it from a copy, or "
            "delete ca.crt to have a new one made."
        ) from error


def ensure(home: Home, manifest: Manifest) -> None:
    gateway = {"server": Identity(names.GATEWAY, hosts=_LOCAL | {manifest.gateway_host})}
    for name, identities in (_AUTHORITIES | {"gateway": gateway}).items():
        authority = _ensure_authority(home, name)
        for leaf, identity in identities.items():
            if authority.fault(read_pair(home, f"{name}/{leaf}"), identity):
                _write_pair(home, f"{name}/{leaf}", authority.issue(identity, validity=10 * YEAR))
    for signing_key in (home.pki / "hub/sa.key", home.pki / "gateway/proxy.key"):
        if not signing_key.exists():
            write_private(signing_key, keys.private_pem(keys.generate()))

    admin = read_pair(home, "hub/client")
    ca = read_pair(home, "hub/ca").certificate
    access = kubeconfig.Access(manifest.address("hub").url, ca, admin.certificate, admin.key)
    config = kubeconfig.build(access, cluster="hangar", user="hangar-admin", context="hangar")
    write_private(home.hub_kubeconfig, yamltext.dump(config).encode())
