"""A home on a small disk, with two more datastores and a KMS behind links."""

import os
import shutil
from collections import Counter
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

from hangar._helper import linux

from harness import require
from harness.campaign.link import Link
from harness.databases import PostgreSQL
from harness.etcd import ExternalEtcd
from harness.home import Hangar, temporary_home
from harness.kms import Vault, install_vault
from harness.sandbox import VERSIONS, run

DATASTORES = ("default", "other", "postgres")
_WITH_SPARE = {"HANGAR_SPARE": "on", "HANGAR_KUBERNETES_VERSION": VERSIONS[0]}


@dataclass
class World:
    hangar: Hangar
    etcd: ExternalEtcd
    postgres: PostgreSQL
    links: dict
    vault_flags: list
    disk: Path
    loads: dict = field(default_factory=dict)
    """By name, for each tenant that must exist."""
    counts: Counter = field(default_factory=Counter)

    def forget(self, name):
        if load := self.loads.pop(name, None):
            load.stop()
            self.counts["acknowledged writes"] += load.acknowledged


def _prepare(directory):
    """Fetches every tool, and then leaves the machine's network and mounts, for good."""
    require(os.geteuid() == 0, "root")
    fetcher = Hangar(directory, HANGAR_KUBERNETES_RELEASES="http://127.0.0.1:9")
    fetcher("tools", "fetch", "etcd", "kine")
    for version in VERSIONS:
        fetcher("tools", "fetch", "--version", version, "kube-apiserver", "kubectl")
    vault = install_vault(directory / "conda")
    linux.unshare(linux.NEW_NETWORK | linux.NEW_MOUNTS)
    run("mount", "--make-rprivate", "/")
    run("ip", "link", "set", "lo", "up")
    return vault


@contextmanager
def built(directory):
    program = _prepare(directory)
    for name in ("disk", "etcd", "vault"):
        (directory / name).mkdir()
    with ExitStack() as stack:
        run("mount", "-t", "tmpfs", "-o", "size=768m", "small", disk := directory / "disk")
        stack.callback(run, "umount", "--lazy", disk)
        postgres = stack.enter_context(PostgreSQL())
        vault = stack.enter_context(Vault(program, directory / "vault"))
        (etcd := ExternalEtcd(Hangar(directory), directory / "etcd")).start()
        stack.callback(etcd.stop)
        etcd.enable_auth()
        far = {
            "other": int(etcd.endpoint.partition(":")[2]),
            "postgres": postgres.port,
            "vault": urlsplit(vault.address).port,
        }
        links = {name: stack.enter_context(Link(port)) for name, port in far.items()}
        hangar = stack.enter_context(temporary_home(disk, **_WITH_SPARE))
        stack.callback(shutil.copytree, hangar.home / "logs", directory / "logs")
        stores = [etcd.manifest("other"), postgres.manifest("postgres")]
        for store in stores:
            store["spec"]["endpoints"] = [links[store["metadata"]["name"]].endpoint]
        hangar.apply(*stores)
        flags = [*vault.flags("campaign"), f"--address=https://{links['vault'].endpoint}"]
        world = World(hangar, etcd, postgres, links, flags, disk)
        stack.callback(lambda: [world.forget(name) for name in list(world.loads)])
        yield world
