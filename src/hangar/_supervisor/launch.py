"""Starting the supervisor. If one is running already, the new one leaves at once."""

import subprocess
import sys

from hangar._supervisor import marker
from hangar._support.files import make_private_directory
from hangar._support.home import Home

# -P, so that a directory named hangar in the working directory is not imported.
PYTHON_MODULE = ("-P", "-m")


def launch(home: Home) -> subprocess.Popen[bytes]:
    environment = marker.unmarked_environment() | {"HANGAR_HOME": str(home.root)}
    make_private_directory(home.supervisor_log.parent)
    with home.supervisor_log.open("ab") as log:
        return subprocess.Popen(
            [sys.executable, *PYTHON_MODULE, "hangar._supervisor"],
            env=environment,
            cwd="/",
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
