"""Removing credentials: by where they stand, by their known values, and by their looks."""

import base64
import re
from contextlib import suppress
from functools import lru_cache
from typing import Any
from urllib.parse import unquote

from hangar._api.datastore import DataStore
from hangar._client.diagnosis import looks
from hangar._features.catalog.resource import CatalogEntry
from hangar._kube.merge import LAST_APPLIED
from hangar._kube.objects import CONFIG_MAP, CRD, SECRET, Object, dig

REMOVED = "[removed]"

_PUBLIC_KEYS = re.compile(
    r"namespace|user(name)?|DB_(SCHEMA|USER|CONNECTION_STRING)|token-id|description|expiration"
    r"|usage-.*|auth-extra-groups"
)
_RECOGNISED = re.compile(rb"\A\s*-----BEGIN|^kind: Config$", re.MULTILINE)
"""Keys and kubeconfigs, whose other lines say nothing secret."""
_PARTS = re.compile(r"""[=:][ \t]*(?:"((?:[^"\\\n]|\\.){1,500})"|'?([^\s"'{\[][^\n']{0,500}))""")
_SHORTEST, _UNMISTAKABLE = 4, 8
_MAX_PARTS = 200


def _is_credential(match: re.Match[str]) -> bool:
    name = match.groupdict().get("name")
    return match["value"] != REMOVED and (
        not name or looks.names_one(name, is_setting=name.isupper())
    )


def _without_values(pattern: re.Pattern[str], text: str) -> str:
    """What follows a harmless name is searched too."""
    pieces, kept, position = [], 0, 0
    while match := pattern.search(text, position):
        position = match.start() + 1
        if _is_credential(match):
            pieces += [
                text[kept : match.start("value")],
                REMOVED + "\n" * match["value"].endswith("\n"),
            ]
            kept = position = match.end("value")
    return "".join([*pieces, text[kept:]])


def _decoded(text: object) -> bytes:
    with suppress(ValueError):
        return base64.b64decode(str(text), validate=True)
    return b""


class Redactor:
    """Have it `take` every object before it is asked for `text` or to `finish` one."""

    def __init__(self) -> None:
        self._values: set[bytes] = set()
        # To remove a password that is also an object's name would be to tell it.
        self._public = {b"true", b"false", b"default"}
        self._needles: list[str] | None = None
        self._short_text = lru_cache(10_000)(self.text)

    def spare(self, name: str) -> None:
        self._public.add(name.encode())

    def learn(self, content: bytes, *, whole: bool = True) -> None:
        """Without `whole`, only the parts of it that are named as credentials."""
        self._needles = None
        text = content.decode(errors="replace")
        for pattern in (*looks.NAMED, *looks.PLACED):
            for match in filter(_is_credential, pattern.finditer(text)):
                value = match["value"].strip().strip("\\\"',")
                if not looks.is_random(value) or len(value) < 200:
                    login = _decoded(value).partition(b":")[2]
                    self._values |= {value.encode(), unquote(value).encode(), login}
        if whole and len(content) <= 4096:
            self._values.add(content.strip())
        if whole and "\ufffd" not in text:
            parts = [
                *text.splitlines()[:_MAX_PARTS],
                *map("".join, _PARTS.findall(text)[:_MAX_PARTS]),
            ]
            self._values |= {
                part.encode()
                for part in map(str.strip, parts)
                if _UNMISTAKABLE <= len(part) <= 500 and not part.startswith(("-----", "//"))
                if not (looks.ENCODED.fullmatch(part) and looks.is_random(part))
            }

    def take(self, resource: Object) -> Object:
        """The object without the fields that hold credentials, which it learns."""
        metadata = {f: v for f, v in resource["metadata"].items() if f != "managedFields"}
        if annotations := metadata.get("annotations"):
            metadata["annotations"] = {n: v for n, v in annotations.items() if n != LAST_APPLIED}
        self.spare(metadata["name"])
        resource = resource | {"metadata": metadata}
        kind = resource.get("apiVersion"), resource.get("kind")
        if kind == SECRET[:2]:
            for name, encoded in resource.get("data", {}).items():
                content = _decoded(encoded)
                self.learn(
                    content,
                    whole=not (_PUBLIC_KEYS.fullmatch(name) or _RECOGNISED.search(content)),
                )
            # Tools keep copies of a Secret in its annotations.
            metadata["annotations"] = dict.fromkeys(metadata.get("annotations", {}), REMOVED)
            return resource | {"data": dict.fromkeys(resource.get("data", {}), REMOVED)}
        if kind == CRD[:2]:
            versions = [one | {"schema": None} for one in dig(resource, "spec.versions", [])]
            resource["spec"] = resource["spec"] | {"versions": versions}
        elif kind == CONFIG_MAP[:2] and "binaryData" in resource:
            resource["binaryData"] = dict.fromkeys(resource["binaryData"], REMOVED)
        elif kind == CatalogEntry.KIND[:2]:  # They may hold Secrets.
            resource["spec"] = resource["spec"] | {"manifests": REMOVED}
        walked: Object = self._walk(resource, inline=kind == DataStore.KIND[:2])
        return walked

    def _remove(self, value: object) -> str:
        self.learn(str(value).encode(errors="replace"))
        if (decoded := _decoded(value)).decode(errors="replace").isprintable():
            self.learn(decoded)
        return REMOVED

    def _walk(self, value: Any, inline: bool, parent: str = "", under_one: bool = False) -> Any:
        """`under_one` is for what a field with a credential's name holds, however deep."""
        if isinstance(value, list):
            return [
                self._remove(item)
                if isinstance(item, str) and item[:1] != "-" and _is_flag_for_one(before)
                else self._walk(item, inline, parent, under_one)
                for before, item in zip(["", *value], value, strict=False)
            ]
        if not isinstance(value, dict):
            if isinstance(value, str) and parent in ("args", "command", "value", "apiServer"):
                self.learn(value.encode(errors="replace"), whole=False)
            return REMOVED if under_one and isinstance(value, str) else value

        def is_credential(field: str) -> bool:
            if field in ("value", "content"):
                named = looks.names_one(str(value.get("name", "")), is_setting=True)
                return named or under_one or (inline and parent != "username")
            return looks.names_one(field, is_setting=parent in ("env", "data"))

        def walked(field: str, inner: Any) -> Any:
            if is_credential(field) and type(inner) in (str, int) and inner != "":
                return self._remove(inner)
            is_reference = looks.is_about_one(field) or field == "key"
            return self._walk(
                inner, inline, field, is_credential(field) or (under_one and not is_reference)
            )

        return {field: walked(field, inner) for field, inner in value.items()}

    def finish(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {self.finish(field): self.finish(inner) for field, inner in value.items()}
        if isinstance(value, list):
            return [self.finish(item) for item in value]
        if isinstance(value, str):
            return (self._short_text if len(value) < 100 else self.text)(value)
        return value

    def text(self, text: str) -> str:
        if len(text) < _SHORTEST or text == REMOVED:
            return text
        if self._needles is None:
            values = [v for v in self._values - self._public if len(v) >= _SHORTEST]
            self._needles = sorted(
                {s for v in values for s in looks.spellings(v)}, key=len, reverse=True
            )
        text = looks.RECOGNISABLE.sub(REMOVED, looks.COLOUR.sub("", text))
        for needle in self._needles:
            if needle in text:
                is_word = len(needle) < _UNMISTAKABLE and needle.encode() in self._values
                alone = rf"(?<![^\W_]){re.escape(needle)}(?![^\W_])"
                text = re.sub(alone, REMOVED, text) if is_word else text.replace(needle, REMOVED)
        for pattern in (*looks.NAMED, *looks.PLACED):
            text = _without_values(pattern, text)
        return looks.ENCODED.sub(lambda run: REMOVED if looks.is_random(run[0]) else run[0], text)


def _is_flag_for_one(argument: object) -> bool:
    return (
        isinstance(argument, str)
        and bool(re.fullmatch(r"--?[-\w]+", argument))
        and looks.names_one(argument)
    )
