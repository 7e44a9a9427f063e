"""A directory with a diagnosis and its evidence, which is safe to attach to a bug report."""

import json
import shutil
import time
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import quote

from hangar import __version__
from hangar._client.diagnosis import logs, report
from hangar._client.diagnosis.examination import Examination
from hangar._client.output import plain
from hangar._kube import readiness
from hangar._kube.objects import POD
from hangar._support import clock, yamltext
from hangar._support.errors import BadInput

FORMAT = 1
MAX_BYTES = 32 * 2**20
MAX_OBJECT_BYTES = 64 * 2**10
MAX_PODS = 100
_WRITING_SECONDS = 60
_INDEX = "hangar-bundle.json"
_SUMMARY = "diagnosis.txt"
_PARTS = ("resources", "logs")


def check(directory: Path) -> None:
    """An earlier bundle is replaced, and nothing else is."""
    if directory.exists() and not directory.is_dir():
        raise BadInput(f"{directory} is not a directory. Name a new one.")
    present = {path.name for path in directory.glob("*")}
    if present & {_SUMMARY, *_PARTS} and _INDEX not in present:
        raise BadInput(f"{directory} has files that a bundle would replace. Name a new directory.")


def _contents(examination: Examination) -> Iterator[tuple[list[str], str]]:
    """The most telling come first, as the end may not fit."""
    redactor, home = examination.redactor, examination.home
    for problem in examination.problems:
        if log := problem.log:
            yield ["logs", "root-causes", log.name.replace("/", ".")], redactor.text(log.text)
    for name in examination.log_directories:
        for path in sorted((home.logs / name).glob("*.log")) if home else ():
            yield ["logs", name, path.name], redactor.text(logs.of_file(path).text)
    for place in examination.places:
        folder = place.name.replace(" ", ".").replace("/", ".")
        for kind, resources in place.resources.items():
            texts = (yamltext.dump(redactor.finish(resource)) for resource in resources)
            documents = [
                text
                if len(text) <= MAX_OBJECT_BYTES
                else f"# {resource['metadata']['uid']} is too large.\n"
                for resource, text in zip(resources, texts, strict=True)
            ]
            name = f"{kind.plural}.{kind.api_version.rpartition('/')[0]}".rstrip(".")
            yield ["resources", folder, f"{name}.yaml"], "---\n".join(documents)
        pods = sorted(place.resources.get(POD, []), key=lambda pod: readiness.state(pod).met)
        if len(pods) > MAX_PODS:
            place.survey.gaps[f"Only the logs of {MAX_PODS} pods were read."] = None
        for pod in pods[:MAX_PODS]:
            for log in logs.of_pod(place.survey, pod):
                yield ["logs", folder, "pods", *log.name.split("/")], redactor.text(log.text)


def write(examination: Examination, directory: Path) -> None:
    check(directory)
    directory.mkdir(parents=True, exist_ok=True)
    index = {"format": FORMAT, "hangar": __version__, "takenAt": clock.timestamp(clock.now())}
    (directory / _INDEX).write_text(json.dumps(index) + "\n")
    for part in _PARTS:
        shutil.rmtree(directory / part, ignore_errors=True)
    room, left_out, deadline = MAX_BYTES - 2**18, False, time.monotonic() + _WRITING_SECONDS
    for parts, text in _contents(examination):
        if time.monotonic() > deadline:
            left_out = True
            break
        content = plain(text).encode()
        if len(content) > room:
            left_out = True
        elif content:
            room -= len(content)
            path = directory.joinpath(*(quote(part, "")[-200:] for part in parts))
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
    too_large = "Some files were left out, for lack of room or time.\n" * left_out
    (directory / _SUMMARY).write_text(f"{report.render(examination)}\n{too_large}")
