"""Reading the objects in users' manifests."""

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from hangar._kube.objects import Object, dig
from hangar._support import yamltext
from hangar._support.errors import BadInput

_ENDINGS = (".yaml", ".yml", ".json")


class Document(NamedTuple):
    source: str
    resource: Object


def contents(argument: str) -> Iterator[tuple[str, bytes]]:
    limit = yamltext.MAX_BYTES + 1
    if argument == "-":
        yield "standard input", sys.stdin.buffer.read(limit)
        return
    path = Path(argument)
    try:
        paths = (
            sorted(p for p in path.iterdir() if p.suffix in _ENDINGS) if path.is_dir() else [path]
        )
        for path in paths:
            with path.open("rb") as file:
                yield str(path), file.read(limit)
    except OSError as error:
        raise BadInput(f"Cannot read {path}: {error.strerror}. Check the path.") from error


def _without_nulls(mapping: Object) -> Object:
    """As for `kubectl apply`, a key with nothing after it is no key, except in a JSON patch."""
    return mapping if "op" in mapping else {k: v for k, v in mapping.items() if v is not None}


def as_json(source: str, document: object, *, keep_nulls: bool = False) -> Any:
    hook = None if keep_nulls else _without_nulls
    try:
        return json.loads(json.dumps(document, allow_nan=False), object_hook=hook)
    except (TypeError, ValueError) as error:
        raise BadInput(
            f"{source} has a value that JSON cannot hold: {error}. Quote it."
        ) from error


def objects_in(source: str, document: Any) -> Iterator[Document]:
    if str(dig(document, "kind")).endswith("List") and isinstance(document.get("items"), list):
        for number, item in enumerate(document["items"], 1):
            yield from objects_in(f"{source}, item {number}", item)
        return
    for field in ("apiVersion", "kind", "metadata.name"):
        if not (isinstance(value := dig(document, field), str) and value):
            raise BadInput(f"{source} needs {field}, as text, to be a Kubernetes object. Add it.")
    if not isinstance(dig(document, "metadata.namespace", ""), str):
        raise BadInput(f"{source} has a metadata.namespace that is not text. Put it in quotes.")
    if not isinstance(dig(document, "metadata.annotations", {}), dict):
        raise BadInput(f"{source} has metadata.annotations that are not a mapping. Correct them.")
    resource = as_json(source, document)
    # An export from a cluster has these, and they would make applying it elsewhere fail.
    for field in ("managedFields", "resourceVersion", "uid", "creationTimestamp"):
        resource["metadata"].pop(field, None)
    yield Document(source, resource)


def parse(source: str, content: bytes) -> Iterator[Document]:
    for number, document in enumerate(yamltext.load_all(content, source), 1):
        yield from objects_in(f"{source}, document {number}", document)
