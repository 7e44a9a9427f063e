"""Removing credentials: by where they stand, by their known values, and by their looks."""

import base64
import binascii
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any
from urllib.parse import quote, quote_plus, unquote

from hangar._api import names
from hangar._kube.merge import LAST_APPLIED
from hangar._kube.objects import CONFIG_MAP, CRD, SECRET, Object, dig

REMOVED = "[removed]"

_WORDS = (
    r"(?:pass(?:word|wd|phrase)|(?<![a-z])(?:pass|pwd|pin|dsn)|(?<![^\x22])auth(?!:)|token|credentials?|cookie"
    r"|secret(?:[-_]?(?:id|key))?|(?:api|access|private|signing|license)[-_]?key(?:[-_]?id)?"
    r"|key-data|authorization)"
)
_FIELD = re.compile(f"{_WORDS}$", re.IGNORECASE)
_VARIABLE = re.compile(f"{_WORDS}$|pass|secret|token|key$", re.IGNORECASE)
_FLAG = re.compile(f"--?[-\\w]*{_WORDS}", re.IGNORECASE)
_VALUE = (
    r"""(?:(?:Bearer|Basic) +)?(\\"[^"\n]*\\"|"(?:[^"\\\n]|\\.)*"|'[^'\n]*'|[^\s"'{\[][^\s"']*)"""
)
_NAMED = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        rf"""{_WORDS}\\?["']?[ \t]*[=:][ \t]*{_VALUE}""",
        rf"--[-\w]{{0,60}}?{_WORDS} +(?!-){_VALUE}",
        r"\bBearer +(?!token\b)([-\w.~+/=]{8,})",
        r"://[^/\s:@]{0,200}:([^/\s]{1,500})@",
        r"://([^/\s:@]{16,500})@",
        r"(?<![-\w])[-\w]{1,64}:([^/\s]{1,200})@tcp\(",
    )
]
_RECOGNISABLE = re.compile(
    r"-----BEGIN [A-Z0-9 ]*PRIVATE KEY[A-Z ]*-----(?s:.*?)(?:-----END [A-Z0-9 ]*-----|\Z)"
    r"|\beyJ[-\w]{8,}\.[-\w]{8,}\.[-\w]*"
    r"|(?<![-.\w])(?=[a-z.]{0,22}[0-9])[a-z0-9]{6}\.[a-z0-9]{16}(?![-\w]|\.\w)"
    r"|\b(?:AKIA|ASIA)[A-Z0-9]{16}\b|\b(?:hv[sbr]\.|gh[pousr]_|github_pat_|xox[abp]-)[-\w]{16,}"
)
_ENCODED = re.compile(r"[-\w+/]{24,}={0,2}", re.ASCII)
_PUBLIC_KEYS = re.compile(
    r"namespace|user(name)?|DB_(SCHEMA|USER|CONNECTION_STRING)|token-id|description|expiration"
    r"|usage-.*|auth-extra-groups"
)
_RECOGNISED = re.compile(rb"\A\s*-----BEGIN|^kind: Config$", re.MULTILINE)
"""Keys and kubeconfigs, whose other lines say nothing secret."""
_SHORTEST, _UNMISTAKABLE = 4, 8


def _looks_random(run: str) -> bool:
    """Base64 mixes the two cases as no name or path does."""
    if sum(map(str.isupper, run)) < 8:
        return False
    windows = (run[start : start + 24] for start in range(0, min(len(run), 4096) - 23, 4))
    return any(sum(map(str.isupper, w)) >= 8 and sum(map(str.islower, w)) >= 4 for w in windows)


def _spellings(value: bytes) -> Iterator[str]:
    if (
        text := value.decode(errors="ignore")
        if value.decode(errors="replace").isprintable()
        else ""
    ):
        escaped = json.dumps(text)[1:-1]
        yield from (text, escaped, json.dumps(text, ensure_ascii=False)[1:-1], repr(text)[1:-1])
        yield from (quote(text, ""), quote_plus(text), json.dumps(escaped)[1:-1])
    yield value.hex()
    # Inside a longer text, it can begin at any of three places in base64's groups.
    for lead in range(3):
        encoded = base64.b64encode(bytes(lead) + value).decode()
        core = encoded[(lead * 8 + 5) // 6 : (lead + len(value)) * 8 // 6]
        if len(core) >= 5:
            yield from (core, core.replace("+", "-").replace("/", "_"))
    yield base64.b64encode(value).decode()


def _without_value(match: re.Match[str]) -> str:
    return (
        match.string[match.start() : match.start(1)]
        + REMOVED
        + match.string[match.end(1) : match.end()]
    )


def _decoded(text: object) -> bytes:
    with suppress(binascii.Error, ValueError):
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

    def learn(self, content: bytes, *, whole: bool = True) -> None:
        """Without `whole`, only the parts of it that are named as credentials."""
        self._needles = None
        text = content.decode(errors="replace")
        for pattern in _NAMED:
            for found in pattern.findall(text):
                value = found.strip("\\\"',")
                login = _decoded(value).partition(b":")[2]
                self._values |= {value.encode(), unquote(value).encode(), login}
        if whole and len(content) <= 4096:
            self._values.add(content.strip())
        if whole and "\ufffd" not in text:
            lines = [line.strip() for line in text.splitlines()[:200]]
            self._values |= {
                line.encode()
                for line in lines
                if _UNMISTAKABLE <= len(line) <= 500 and not line.startswith("-----")
                if not any(len(run) >= 60 for run in _ENCODED.findall(line))
            }

    def take(self, resource: Object) -> Object:
        """The object without the fields that hold credentials, which it learns."""
        metadata = {f: v for f, v in resource["metadata"].items() if f != "managedFields"}
        if annotations := metadata.get("annotations"):
            metadata["annotations"] = {n: v for n, v in annotations.items() if n != LAST_APPLIED}
        self._public.add(metadata["name"].encode())
        resource = resource | {"metadata": metadata}
        if resource["kind"] == SECRET.name:
            for name, encoded in resource.get("data", {}).items():
                content = _decoded(encoded)
                whole = not (_PUBLIC_KEYS.fullmatch(name) or _RECOGNISED.search(content))
                self.learn(content, whole=whole)
            # Tools keep copies of a Secret in its annotations.
            metadata["annotations"] = dict.fromkeys(metadata.get("annotations", {}), REMOVED)
            return resource | {"data": dict.fromkeys(resource.get("data", {}), REMOVED)}
        if resource["kind"] == CRD.name:
            versions = [one | {"schema": None} for one in dig(resource, "spec.versions", [])]
            return resource | {"spec": resource["spec"] | {"versions": versions}}
        if resource["kind"] == CONFIG_MAP.name and "binaryData" in resource:
            resource["binaryData"] = dict.fromkeys(resource["binaryData"], REMOVED)
        walked: Object = self._walk(resource, inline=resource["kind"] == names.DATASTORE.name)
        return walked

    def _remove(self, value: object) -> str:
        self.learn(str(value).encode(errors="replace"))
        if (decoded := _decoded(value)).decode(errors="replace").isprintable():
            self.learn(decoded)
        return REMOVED

    def _walk(self, value: Any, inline: bool, parent: str = "") -> Any:
        if isinstance(value, list):
            return [
                self._remove(item)
                if isinstance(item, str) and _FLAG.fullmatch(str(before)) and item[:1] != "-"
                else self._walk(item, inline, parent)
                for before, item in zip(["", *value], value, strict=False)
            ]
        if not isinstance(value, dict):
            if isinstance(value, str) and parent in ("args", "command", "value", "apiServer"):
                self.learn(value.encode(errors="replace"), whole=False)
            return value

        def is_credential(field: str) -> bool:
            if field in ("value", "content"):
                named = _VARIABLE.search(str(value.get("name", ""))) or _FIELD.search(parent)
                return bool(named) or (inline and parent != "username")
            return bool((_VARIABLE if parent == "env" else _FIELD).search(field))

        return {
            field: self._remove(inner)
            if type(inner) in (str, int) and inner != "" and is_credential(field)
            else self._walk(inner, inline, field)
            for field, inner in value.items()
        }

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
                {s for v in values for s in _spellings(v)}, key=len, reverse=True
            )
        text = _RECOGNISABLE.sub(REMOVED, text)
        text = _ENCODED.sub(lambda run: REMOVED if _looks_random(run[0]) else run[0], text)
        for needle in self._needles:
            if needle in text:
                is_word = len(needle) < _UNMISTAKABLE and needle.encode() in self._values
                alone = rf"(?<![^\W_]){re.escape(needle)}(?![^\W_])"
                text = re.sub(alone, REMOVED, text) if is_word else text.replace(needle, REMOVED)
        for named in _NAMED:
            text = named.sub(_without_value, text)
        return text
