"""The files and directories that users have Hangar apply."""

import subprocess
from collections.abc import Sequence
from pathlib import Path

from hangar._client.session import Session
from hangar._kube import manifest_files
from hangar._kube.manifest_files import Document
from hangar._support.errors import BadInput, TimedOut

_KUSTOMIZATIONS = ("kustomization.yaml", "kustomization.yml", "Kustomization")


def _build(session: Session, directory: Path) -> list[Document]:
    session.fetch([kubectl := ("kubectl", session.resolve("kubectl", None))])
    command = [str(session.cache.path(*kubectl)), "kustomize", str(directory.absolute())]
    try:
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, timeout=session.timeout
        )
    except subprocess.TimeoutExpired:
        raise TimedOut(
            f"The kustomization in {directory} is not built after {session.timeout:g} s. "
            "Check its remote resources."
        ) from None
    if done.returncode:
        cause = done.stderr.decode(errors="replace").partition("\ngoroutine ")[0]
        cause = cause.strip().rpartition("error: ")[2]
        raise BadInput(f"The kustomization in {directory} does not build: {cause}. Correct it.")
    return list(manifest_files.parse(f"The kustomization in {directory}", done.stdout))


def read(session: Session, arguments: Sequence[str]) -> list[Document]:
    """Each is a file, a directory of them, a kustomization, or - for standard input."""
    documents: list[Document] = []
    for argument in arguments:
        path = Path(argument)
        if path.name in _KUSTOMIZATIONS and path.is_file():
            documents += _build(session, path.parent)
        elif any((path / name).is_file() for name in _KUSTOMIZATIONS):
            documents += _build(session, path)
        else:
            for name, content in manifest_files.contents(argument):
                documents += manifest_files.parse(name, content)
    if not documents:
        raise BadInput(f"There is no object in {', '.join(arguments)}. Check the file.")
    return documents
