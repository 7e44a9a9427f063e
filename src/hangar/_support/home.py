"""Where things are inside a Hangar home."""

import os
from pathlib import Path
from typing import NamedTuple

FORMAT = 1
MAX_REPLICAS = 16
"""Of one Workload in one home."""


def directory_setting(variable: str, platform_default: str) -> Path:
    if chosen := os.environ.get(variable):
        return Path(chosen).expanduser().resolve()
    import platformdirs

    default: Path = getattr(platformdirs.PlatformDirs("hangar"), platform_default)
    return default.resolve()


class Home(NamedTuple):
    root: Path

    @classmethod
    def from_environment(cls) -> "Home":
        return cls(directory_setting("HANGAR_HOME", "user_data_path"))

    @property
    def manifest(self) -> Path:
        return self.root / "home.json"

    @property
    def pki(self) -> Path:
        return self.root / "pki"

    @property
    def hub_kubeconfig(self) -> Path:
        return self.pki / "hub.kubeconfig"

    @property
    def workloads(self) -> Path:
        return self.root / "workloads"

    @property
    def volumes(self) -> Path:
        return self.root / "volumes"

    @property
    def half_restored(self) -> Path:
        return self.volumes / "hub-half-restored"

    @property
    def hub_before_restore(self) -> Path:
        return self.volumes / "hub-before-restore.hangar"

    def claim(self, key: str) -> Path:
        return self.volumes / "claims" / key

    @property
    def logs(self) -> Path:
        return self.root / "logs"

    @property
    def run(self) -> Path:
        return self.root / "run"

    @property
    def supervisor_socket(self) -> Path:
        return self.run / "supervisor.sock"

    @property
    def supervisor_lock(self) -> Path:
        return self.run / "supervisor.lock"

    @property
    def gateway_socket(self) -> Path:
        return self.run / "gateway.sock"

    @property
    def helper_socket(self) -> Path:
        return self.run / "helper.sock"

    @property
    def images(self) -> Path:
        return self.root / "images"

    @property
    def image_cache(self) -> Path:
        return self.root / "image-cache"

    def log(self, workload: str, component: str, replica: int) -> Path:
        return self.logs / workload / f"{component}.{replica}.log"

    @property
    def supervisor_log(self) -> Path:
        return self.log(system_workload("supervisor"), "supervisor", 0)


def system_workload(name: str) -> str:
    return f"system.{name}"
