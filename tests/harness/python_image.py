"""Images of the Python that runs the tests, in place of one from a registry."""

import os
import shutil
import sys
import sysconfig
import tarfile
from pathlib import Path

import hangar
from hangar._binaries import images

PYTHON = Path(sys.executable).resolve()
STANDARD = Path(sysconfig.get_path("stdlib"))
PACKAGES = Path(sysconfig.get_path("purelib"))
_LEFT_OUT = (
    "site-packages",
    "config-",
    "test",
    "mypy",
    "rattler",
    "pip",
    "__editable__",
    "_editable",
)


def _build(name, target, entrypoint, trees, user):
    def fill(recipe, file):
        images.write_layer(recipe, file)
        file.seek(0)
        with tarfile.open(fileobj=file, mode="a") as layer:
            layer.add("/tmp", "tmp", recursive=False)
            layer.add(os.path.realpath("/bin/sh"), "bin/sh")
            layer.add("/etc/ssl/certs/ca-certificates.crt")
            for place, tree in trees.items():
                for entry in tree.iterdir():
                    if entry.suffix == ".whl" or not entry.name.startswith(_LEFT_OUT):
                        layer.add(entry, f"{place}/{entry.name}".lstrip("/"), filter=_for_all)

    modules = [*STANDARD.glob("lib-dynload/*.so"), *PACKAGES.rglob("*.so")]
    system = sorted(
        path for path in images.libraries_of(modules) if not path.is_relative_to(PACKAGES)
    )
    programs = {"env": Path(shutil.which("env")), "python": PYTHON}
    recipe = images.Recipe(name, programs, entrypoint, tuple(system), user=user)
    images.write_archive(recipe, target, fill)
    return target


def _for_all(entry):
    entry.mode |= 0o555
    return entry


def base(name, target):
    """Like the official image: python on the PATH, and a shell."""
    trees = [STANDARD, *Path("/usr/share").glob("python-wheels")]
    return _build(name, target, (), {tree: tree for tree in trees}, user="")


def manager(name, target):
    """This checkout, with the packages that are installed here."""
    settings = ("PYTHONPATH=/packages", f"PYTHONHOME={sys.base_prefix}")
    source = Path(hangar.__file__).parent
    trees = {STANDARD: STANDARD, "/packages": PACKAGES, "/packages/hangar": source}
    return _build(name, target, ("env", *settings, "python", "-m", "hangar"), trees, "65532")
