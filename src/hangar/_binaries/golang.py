"""Tools built from pinned Go modules."""

import json
import os
import re
import subprocess
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import yaml

from hangar._binaries import catalog, conda
from hangar._binaries.cache import Cache
from hangar._binaries.download import Progress, Step
from hangar._support.errors import HangarError

_MODULES = Path(__file__).with_name("go")
COMPILER = "go-nocgo >=1.26.2,<1.27"
_CPU_MINUTES = {"kubernetes": 15}
"""What a build takes, roughly, if that is not about 4."""
_VERSION_PACKAGES = {
    "kubernetes": ("k8s.io/component-base/version", "k8s.io/client-go/pkg/version"),
    "metrics-server": ("k8s.io/client-go/pkg/version",),
}
"""Those that upstream's own build tells the version."""
_TAGS = {"kubernetes": "selinux,notest,grpcnotrace"}


def versions(tool: str) -> list[str]:
    return [path.name for path in _MODULES.glob(f"{catalog.TOOLS[tool].module}/*")]


def minutes_for(module: str) -> int:
    return max(round(_CPU_MINUTES.get(module, 4) / len(os.sched_getaffinity(0))), 1)


def build_flags(module: str, version: str) -> list[str]:
    major, minor, _ = version.split(".")
    variables = {"gitVersion": f"v{version}", "gitMajor": major, "gitMinor": minor}
    linking = [
        f"-X={package}.{name}={value}"
        for package in _VERSION_PACKAGES.get(module, ())
        for name, value in (variables | {"gitCommit": "", "gitTreeState": "archive"}).items()
    ]
    return [f"-tags={_TAGS.get(module, '')}", f"-ldflags={' '.join(['-s', *linking])}"]


def gateway_api(cache: Cache, version: str, scratch: Path, progress: Progress) -> Path:
    """Like `build`, for the CRDs of its standard channel as a list in JSON."""
    progress(Step("Fetching", label := f"Gateway API {version}"), 0, None)
    conda.install(cache, COMPILER, scratch / "go")
    module = "sigs.k8s.io/gateway-api"
    list(_go(scratch, _MODULES / "gateway-api" / version, label, "mod", "download", module))
    files = sorted((scratch / f"modules/{module}@v{version}/config/crd/standard").glob("*.yaml"))
    documents = [one for file in files for one in yaml.safe_load_all(file.read_bytes())]
    crds = [one for one in documents if one["kind"] == "CustomResourceDefinition"]
    (scratch / "bin").mkdir()
    (scratch / "bin/gateway-api").write_text(json.dumps(crds))
    return scratch / "bin"


def build(cache: Cache, module: str, version: str, scratch: Path, progress: Progress) -> Path:
    """Returns the directory of binaries. Go checks each module against the shipped go.sum."""
    label, flags = f"{module} {version}", build_flags(module, version)
    commands = {
        tool: source.go_command
        for tool, source in catalog.TOOLS.items()
        if source.module == module and source.go_command
    }
    progress(Step("Fetching", f"Go, to build {label} in about {minutes_for(module)} min"), 0, None)
    conda.install(cache, COMPILER, scratch / "go")
    go = partial(_go, scratch, _MODULES / module / version, label)
    compiled_only = "-f={{if .GoFiles}}{{.ImportPath}}{{end}}"
    waiting = set(go("list", *flags, "-deps", compiled_only, *commands.values()))
    total = len(waiting)
    for tool, command in commands.items():
        for compiled in go("build", "-v", *flags, f"-o={scratch}/bin/{tool}", command):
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
