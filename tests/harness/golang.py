"""Go for the tests and benchmarks, with a build cache that outlasts them."""

import os
import subprocess

from hangar._binaries import conda
from hangar._binaries.cache import Cache
from hangar._binaries.golang import COMPILER
from hangar._support.files import locked


def go_environment(base):
    cache = Cache.from_environment()
    root = cache.directory / "test-go"
    with locked(cache.directory / "locks/test-go"):
        if not (done := root / "installed").exists():
            conda.install(cache, COMPILER, root / "sdk")
            done.touch()
    return {name: value for name, value in base.items() if name != "GOROOT"} | {
        "PATH": os.pathsep.join([str(root / "sdk/bin"), base["PATH"]]),
        "CGO_ENABLED": "0",
        "GOCACHE": str(root / "objects"),
        "GOFLAGS": "-mod=readonly -modcacherw -trimpath -buildvcs=false",
        "GOMODCACHE": str(root / "modules"),
        "GOTOOLCHAIN": "local",
        "GOWORK": "off",
    }


def go(directory, *arguments):
    env = go_environment(os.environ)
    done = subprocess.run(
        ["go", *arguments], cwd=directory, env=env, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout
