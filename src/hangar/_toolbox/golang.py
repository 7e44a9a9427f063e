"""Tools built from pinned Go modules."""

import os
import re
import subprocess
from pathlib import Path

from hangar._support.errors import HangarError
from hangar._toolbox import catalog, conda
from hangar._toolbox.cache import Cache
from hangar._toolbox.download import Progress

_MODULES = Path(__file__).with_name("go")
_COMPILER = "go-nocgo >=1.26.2,<1.27"


def versions(tool: str) -> list[str]:
    return [path.name for path in _MODULES.glob(f"{catalog.TOOLS[tool].package}/*")]


def build(cache: Cache, package: str, version: str, scratch: Path, progress: Progress) -> Path:
    """Returns the directory of binaries. Go checks each module against the shipped go.sum."""
    progress(f"Go, to build {package} {version}, which takes a few minutes", 0, None)
    conda.install(cache, _COMPILER, scratch / "go")
    inherited = {name: value for name, value in os.environ.items() if name != "GOROOT"}
    env = inherited | {
        "CGO_ENABLED": "0",
        "GOCACHE": str(scratch / "objects"),
        "GOFLAGS": "-mod=readonly -modcacherw -trimpath -buildvcs=false",
        "GOMODCACHE": str(scratch / "modules"),
        "GOTOOLCHAIN": "local",
        "GOWORK": "off",
    }
    for tool, source in catalog.TOOLS.items():
        if source.package == package and source.go_command:
            output = f"-o={scratch}/bin/{tool}"
            done = subprocess.run(
                [scratch / "go/bin/go", "build", "-ldflags=-s", output, source.go_command],
                cwd=_MODULES / package / version,
                env=env,
                capture_output=True,
                text=True,
                errors="replace",
            )
            if done.returncode:
                cause = re.sub(r"://[^/@\s]*@", "://", " ".join(done.stderr.split()))[-400:]
                raise HangarError(
                    f"Cannot build {tool} {version}: {cause}. Check the network and GOPROXY, or "
                    "add your own binary with `hangar tools add`."
                )
    return scratch / "bin"
