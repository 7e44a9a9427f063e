"""What is built from Kubernetes' source, once for each version."""

import subprocess
from pathlib import Path

from hangar._binaries.cache import Cache
from hangar._binaries.golang import build_flags
from hangar._support.files import locked

from harness import KUBERNETES, require
from harness.golang import go

MODULE = Path(__file__).parents[2] / "conformance/go" / KUBERNETES
_COMMANDS = {
    "agnhost": "k8s.io/kubernetes/test/images/agnhost",
    "ginkgo": "github.com/onsi/ginkgo/v2/ginkgo",
    "nnp": "k8s.io/kubernetes/test/images/nonewprivs",
    "sample-apiserver": "k8s.io/sample-apiserver",
}
# Without optimisation, it compiles in half the time.
_FLAGS = ("-gcflags=all=-N -l -dwarf=false", *build_flags("kubernetes", KUBERNETES))


def source():
    return Path(go(MODULE, "list", "-m", "-f={{.Dir}}", "k8s.io/kubernetes").strip())


def build():
    """Returns their directory."""
    require(MODULE.exists(), f"a pinned module for the suite of {KUBERNETES}")
    directory = Cache.from_environment().directory / "conformance" / KUBERNETES
    with locked(directory / "lock"):
        if not (done := directory / "built").exists():
            suite = "k8s.io/kubernetes/test/e2e"
            go(MODULE, "test", "-c", "-vet=off", *_FLAGS, f"-o={directory}/e2e.test", suite)
            for name, package in _COMMANDS.items():
                go(MODULE, "build", *_FLAGS, f"-o={directory}/{name}", package)
            pause = source() / "build/pause/linux/pause.c"
            subprocess.run(["cc", "-Os", "-static", "-o", directory / "pause", pause], check=True)
            done.touch()
    return directory
