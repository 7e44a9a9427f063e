"""Tools built from pinned Go modules."""

import os
import re
import subprocess
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from hangar._binaries import catalog, conda
from hangar._binaries.cache import Cache
from hangar._binaries.download import Progress, Step
from hangar._support.errors import HangarError

_MODULES = Path(__file__).with_name("go")
COMPILER = "go-nocgo >=1.26.2,<1.27"
_CPU_SECONDS = 200
"""What a build takes, roughly."""


def versions(tool: str) -> list[str]:
    return [path.name for path in _MODULES.glob(f"{catalog.TOOLS[tool].package}/*")]


def build(cache: Cache, package: str, version: str, scratch: Path, progress: Progress) -> Path:
    """Returns the directory of binaries. Go checks each module against the shipped go.sum."""
    label = f"{package} {version}"
    commands = {
        tool: source.go_command
        for tool, source in catalog.TOOLS.items()
        if source.package == package and source.go_command
    }
    minutes = max(round(_CPU_SECONDS / len(os.sched_getaffinity(0)) / 60), 1)
    progress(Step("Fetching", f"Go, to build {label} in about {minutes} min"), 0, None)
    conda.install(cache, COMPILER, scratch / "go")
    go = partial(_go, scratch, _MODULES / package / version, label)
    waiting = set(
        go("list", "-deps", "-f={{if .GoFiles}}{{.ImportPath}}{{end}}", *commands.values())
    )
    total = len(waiting)
    for tool, command in commands.items():
        for compiled in go("build", "-v", "-ldflags=-s", f"-o={scratch}/bin/{tool}", command):
            waiting.discard(compiled)
            progress(Step("Building", label), total - len(waiting), total)
    progress(Step("Building", label), total, total)
    return scratch / "bin"


def _go(scratch: Path, module: Path, label: str, *arguments: str) -> Iterator[str]:
    """Yields the names of the packages that it prints."""
    inherited = {name: value for name, value in os.environ.items() if name != "GOROOT"}
    env = inherited | {
        "CGO_ENABLED": "0",
        "GOCACHE": str(scratch / "objects"),
        "GOFLAGS": "-mod=readonly -modcacherw -trimpath -buildvcs=false",
        "GOMODCACHE": str(scratch / "modules"),
        "GOTOOLCHAIN": "local",
        "GOWORK": "off",
    }
    last_words: list[str] = []
    with subprocess.Popen(
        [scratch / "go/bin/go", *arguments],
        cwd=module,
        env=env,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    ) as process:
        for line in process.stdout or ():
            if len(words := line.split()) == 1:
                yield words[0]
            else:
                last_words += words
    if process.returncode:
        cause = re.sub(r"://[^/@\s]*@", "://", " ".join(last_words))[-400:]
        raise HangarError(
            f"Cannot build {label}: {cause}. Check the network and GOPROXY, or "
            "add your own binary with `hangar tools add`."
        )
