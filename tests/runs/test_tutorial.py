"""The terminal sessions in the docs."""

import re
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def steps(page):
    for block in re.findall("```console\n(.*?)```", page.read_text(), re.DOTALL):
        for command, output in re.findall(r"^\$ (.*\n(?:>.*\n)*)((?:[^$].*\n)*)", block, re.M):
            yield command.replace("\n> ", "\n"), output


def pattern(shown):
    """Figures and the widths of columns may differ."""
    parts = [r"\s*".join(map(re.escape, part.split())) for part in shown.split("...")]
    return re.sub(r"\d+\\\.\d(?=\\s|Ki)|\b\d{2,}|\d+(?=s\b)", r"[\\d.]+", ".*".join(parts))


@pytest.mark.parametrize("page", ["README.md", "docs/tutorial/first-cluster.md"])
def test_its_commands_give_what_it_shows(project, page):
    session = list(steps(ROOT / page))
    assert session
    for command, shown in session:
        done = subprocess.run(
            ["sh", "-c", command],
            cwd=project.directory,
            env=project.env | {"HANGAR_HOME": str(project.home)},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        assert done.returncode == 0, done.stdout
        assert re.search(pattern(shown), done.stdout, re.DOTALL), (command, done.stdout)
