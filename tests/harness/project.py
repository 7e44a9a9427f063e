"""A user's project, and the processes that are started from it."""

import subprocess
import sys
import textwrap
from pathlib import Path

import psutil

from harness import eventually
from harness.home import Hangar


class Project(Hangar):
    def __init__(self, directory, **settings):
        super().__init__(directory, **settings)
        self.scratch = Path(self.env["TMPDIR"])
        for name in [name for name in self.env if name.startswith("PYTEST_")]:
            del self.env[name]

    def write(self, name, text):
        (path := self.directory / name).write_text(textwrap.dedent(text))
        return path

    def start_pytest(self, *arguments):
        command = [sys.executable, "-m", "pytest", f"--basetemp={self.directory}/tmp", *arguments]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        return subprocess.Popen(command, cwd=self.directory, env=self.env, text=True, **pipes)

    def pytest(self, *arguments, status=0):
        process = self.start_pytest(*arguments)
        output, _ = process.communicate()
        assert process.returncode == status, output
        return output

    def descendants(self):
        """By TMPDIR, which even a tenant's processes inherit."""
        return [
            process.info["cmdline"]
            for process in psutil.process_iter(["cmdline", "environ"], ad_value=None)
            if (process.info["environ"] or {}).get("TMPDIR") == str(self.scratch)
        ]

    def workspaces(self):
        return list(self.scratch.glob("hangar-*"))

    def await_nothing_left(self):
        eventually(lambda: not (self.descendants() or self.workspaces()), 15)
