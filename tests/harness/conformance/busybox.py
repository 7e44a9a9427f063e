"""BusyBox from Debian's source package, without Debian's patches.

One of them makes the shell drop variables with names like data-1, which the suite looks for.
"""

import os
import shutil
import subprocess


def _download(directory):
    """With lists of its own, because few machines have source packages switched on."""
    sources = subprocess.check_output(
        [
            *("apt-get", "indextargets", "--format=deb-src $(REPO_URI) $(RELEASE) main"),
            *("Created-By: Packages", "Origin: Debian", "Component: main"),
        ]
    )
    (directory / "sources.list").write_bytes(sources)
    (directory / "lists/partial").mkdir(parents=True)
    settings = {
        "Etc::SourceList": directory / "sources.list",
        "Etc::SourceParts": "/dev/null",
        "State::Lists": directory / "lists",
        "Cache": directory,
    }
    apt = ["apt-get", "-qq", *(f"-oDir::{name}={path}" for name, path in settings.items())]
    for command in (["update"], ["source", "--download-only", "busybox"]):
        subprocess.run([*apt, *command], cwd=directory, check=True)
    return next(directory.glob("busybox_*.orig.tar.bz2"))


def build(directory):
    """Returns the program."""
    directory.mkdir()
    shutil.unpack_archive(_download(directory), directory)
    (tree,) = directory.glob("busybox-*/")
    # The variables of a make that started the tests would reach this one.
    environment = {"PATH": os.environ["PATH"]}
    for arguments in (["defconfig"], [f"--jobs={os.cpu_count()}", "CONFIG_STATIC=y"]):
        subprocess.run(["make", "--silent", *arguments], cwd=tree, env=environment, check=True)
    return tree / "busybox"
