"""`home.json`: the home's format, its versions and ports."""

import json
import os
from collections.abc import Mapping
from typing import NamedTuple

from hangar._support import ports
from hangar._support.address import LOOPBACK, Address
from hangar._support.errors import BadInput, HangarError
from hangar._support.files import write_private
from hangar._support.home import FORMAT, Home

_PORTS = ("hub", "hub-etcd", "hub-etcd-peer", "datastore", "datastore-peer", "manager", "gateway")


class Manifest(NamedTuple):
    kubernetes_version: str
    etcd_version: str
    ports: dict[str, int]
    gateway_host: str = LOOPBACK
    etcd_flags: Mapping[str, str] = {}
    """For one start only. They are not stored."""

    def address(self, name: str) -> Address:
        return Address(self.gateway_host if name == "gateway" else LOOPBACK, self.ports[name])


def read(home: Home) -> Manifest | None:
    """Nothing, for a home that has not been created. Refuses what is not ours to touch."""
    try:
        stored = json.loads(home.manifest.read_bytes())
        if stored["format"] > FORMAT:
            raise HangarError(
                f"{home.root} has format {stored['format']}, from a newer Hangar; this one reads "
                f"up to {FORMAT}. Upgrade Hangar."
            )
        versions = stored["kubernetesVersion"], stored["etcdVersion"]
        return Manifest(*versions, stored["ports"], stored["gatewayHost"])
    except FileNotFoundError:
        pass
    except (KeyError, TypeError, ValueError) as error:
        raise HangarError(f"{home.manifest} is damaged. Restore it from a copy.") from error
    found = {entry.name for entry in home.root.iterdir()} if home.root.exists() else set()
    # Another command may be creating the home at this moment.
    if home.manifest.exists():
        return read(home)
    if {name for name in found if not name.startswith(".home.json")} - {"run", "lost+found"}:
        raise BadInput(
            f"{home.root} is not empty and has no {home.manifest.name}. "
            "Set HANGAR_HOME to a new or empty directory."
        )
    return None


def create(home: Home, kubernetes_version: str, etcd_version: str) -> Manifest:
    chosen: dict[str, int] = {}
    for name in _PORTS:
        chosen[name] = ports.allocate(set(chosen.values()))
    write(home, manifest := Manifest(kubernetes_version, etcd_version, chosen))
    return manifest


def write(home: Home, manifest: Manifest) -> None:
    stored = {
        "format": FORMAT,
        "kubernetesVersion": manifest.kubernetes_version,
        "etcdVersion": manifest.etcd_version,
        "ports": manifest.ports,
        "gatewayHost": manifest.gateway_host,
    }
    write_private(home.manifest, (json.dumps(stored, indent=2) + os.linesep).encode())
