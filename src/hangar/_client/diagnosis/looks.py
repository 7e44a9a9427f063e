"""What credentials and their names look like."""

import base64
import json
import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise
from urllib.parse import quote, quote_plus

_CREDENTIALS = {
    *("password", "passwords", "passwd", "passphrase", "pass", "pwd", "pin", "dsn", "cookie"),
    *("token", "tokens", "secret", "secrets", "credential", "credentials", "authorization"),
    *("apikey", "pgpassword"),
}
_KINDS_OF_KEY = {
    "api",
    "access",
    "private",
    "signing",
    "license",
    "encryption",
    "master",
    "client",
}
_ABOUT_ONE = {
    *("name", "names", "namespace", "ref", "refs", "reference", "selector", "file", "path", "dir"),
    *("type", "kind", "mode", "ttl", "seconds", "expiration", "audience", "checksum", "update"),
    *("policy", "count", "controller", "class", "url", "enabled", "time", "at", "uid", "version"),
}

_HINT = r"(?:pass|pwd|pin|dsn|token|secret|credential|cookie|auth|key)"
_NAME = rf"(?<![-\w])(?=[-\w]{{0,60}}?{_HINT})(?P<name>[-\w]{{3,80}})"
_QUOTED = (
    r"""\\"[^"\n]{0,4000}?\\"|"(?:[^"\\\n]|\\.){0,4000}"|'[^'\n]{0,4000}'|\[[^\]\n]{0,4000}\]"""
)
_SCHEME = r"(?:(?:Bearer|Basic|Token|Digest|Negotiate|ApiKey) +)?"
_VALUE = rf"""{_SCHEME}(?P<value>{_QUOTED}|[^\s"'{{\[(][^\s"']{{0,2000}})"""
_BLOCK = r"[|>][-+]?\r?\n(?:(?P=indent)[ \t]+.*\n?)+"
NAMED = [
    re.compile(pattern, re.IGNORECASE | re.MULTILINE)
    for pattern in (
        # In a file of settings, the rest of the line or a block is the value.
        rf"^(?P<indent>[ \t]{{0,80}})(?:export +)?{_NAME}[ \t]*[=:][ \t]*(?P<value>{_BLOCK}|\S.*)",
        rf"""{_NAME}\\?["']?[ \t]*[=:][ \t]*{_VALUE}""",
        rf"(?=--){_NAME} +(?!-){_VALUE}",
        rf"""name"?: *"?{_NAME}"?,?\s{{1,80}}"?value"?: *(?P<value>{_QUOTED}|\S.*)""",
        rf"<{_NAME}>(?P<value>[^<]{{1,4000}})<",
    )
]
PLACED = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        r"\bBearer +(?!token\b)(?P<value>[-\w.~+/=]{8,})",
        r'"auth\\?": *\\?"(?P<value>[^"\\]{1,4000})',
        r"://[^/\s:@]{0,200}:(?P<value>[^/\s]{1,500})@",
        r"://(?P<value>[^/\s:@]{16,500})@",
        r"(?<![-\w])[-\w]{1,64}:(?P<value>[^/\s]{1,200})@tcp\(",
    )
]
RECOGNISABLE = re.compile(
    r"-----BEGIN [A-Z0-9 ]{0,20}PRIVATE KEY[A-Z ]{0,20}-----(?s:.*?)"
    r"(?:-----END [A-Z0-9 ]{0,40}-----|\Z)"
    r"|(?<![-\w])eyJ[-\w]{8,}\.[-\w]{8,}\.[-\w]*"
    r"|(?<![-.\w])(?=[a-z.]{0,22}[0-9])[a-z0-9]{6}\.[a-z0-9]{16}(?![-\w]|\.\w)"
    r"|\b(?:AKIA|ASIA)[A-Z0-9]{16}\b|\b(?:hv[sbr]\.|gh[pousr]_|github_pat_|xox[abp]-)[-\w]{16,}"
)
ENCODED = re.compile(r"[-\w+/]{24,}={0,2}", re.ASCII)
COLOUR = re.compile(r"\x1b\[[0-9;]{0,20}m")


def words_of(name: str) -> list[str]:
    return [word.lower() for word in re.findall("[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)]


def is_about_one(name: str) -> bool:
    """Such as secretName, which leads to a credential and is none."""
    return bool(_ABOUT_ONE.intersection(words_of(name)[-1:]))


@lru_cache(4096)
def names_one(name: str, *, is_setting: bool = False) -> bool:
    """A variable or a ConfigMap's key is a setting, for which any kind of key counts."""
    words = words_of(name)
    if is_about_one(name):
        return False
    before_key = {first for first, second in pairwise(words) if second == "key"}
    return bool(
        _CREDENTIALS.intersection(words)
        or before_key & _KINDS_OF_KEY
        or (is_setting and before_key)
    )


def is_random(run: str) -> bool:
    """Base64 mixes the two cases as no name or path does."""
    if sum(map(str.isupper, run)) < 8:
        return False
    windows = (run[start : start + 24] for start in range(0, min(len(run), 4096) - 23, 4))
    return any(sum(map(str.isupper, w)) >= 8 and sum(map(str.islower, w)) >= 4 for w in windows)


def spellings(value: bytes) -> Iterator[str]:
    if "\ufffd" not in (text := value.decode(errors="replace")):
        escaped, unicode = json.dumps(text)[1:-1], json.dumps(text, ensure_ascii=False)[1:-1]
        yield from (text, escaped, unicode, repr(text)[1:-1], json.dumps(escaped)[1:-1])
        yield re.sub("[&<>]", lambda sign: f"\\u{ord(sign[0]):04x}", unicode)  # Go's JSON.
        yield from (quote(text, ""), quote_plus(text))
    yield from (value.hex(), " ".join(map(str, value)), base64.b64encode(value).decode())
    # Inside a longer text, it can begin at any of three places in base64's groups.
    for lead in range(3):
        encoded = base64.b64encode(bytes(lead) + value).decode()
        core = encoded[(lead * 8 + 5) // 6 : (lead + len(value)) * 8 // 6]
        if len(core) >= 5:
            yield from (core, core.replace("+", "-").replace("/", "_"))
