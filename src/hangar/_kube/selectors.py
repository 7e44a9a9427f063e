"""Label selectors, as objects and as text. A malformed one raises ValueError."""

import re
from collections.abc import Callable, Mapping

from hangar._kube.objects import Object

_MAX_LENGTH = 1024
_TERM = re.compile(
    r"\s*(?:!\s*(?P<absent>[-./\w]+)|(?P<key>[-./\w]+)\s*(?:(?P<sign>!=|==?)\s*(?P<value>[-.\w]*)"
    r"|\s(?P<word>in|notin)\s*\((?P<values>[-.\w, ]*)\))?)\s*(?:,|$)"
)


def _holds(rule: Object, labels: Mapping[str, str]) -> bool:
    match rule:
        case {"key": str(key), "operator": "In" | "NotIn" as operator, "values": list(values)}:
            return (labels.get(key) in values) is (operator == "In")
        case {"key": str(key), "operator": "Exists" | "DoesNotExist" as operator}:
            return (key in labels) is (operator == "Exists")
    raise ValueError("each of matchExpressions needs a key, a known operator and any values")


def selects(selector: Object | None, labels: Mapping[str, str]) -> bool:
    """Raises ValueError if it is malformed, as a slip would otherwise select everything."""
    whole: Object = {"matchLabels": {}, "matchExpressions": [], **(selector or {})}
    match whole:
        case {"matchLabels": dict(wanted), "matchExpressions": list(rules)} if len(whole) == 2:
            verdicts = [_holds(rule, labels) for rule in rules]
            return all(verdicts) and all(labels.get(k) == v for k, v in wanted.items())
    raise ValueError("a selector has only a mapping matchLabels and a list matchExpressions")


def _rule(term: re.Match[str]) -> Object:
    if term["absent"]:
        return {"key": term["absent"], "operator": "DoesNotExist"}
    if not (operator := term["sign"] or term["word"]):
        return {"key": term["key"], "operator": "Exists"}
    values = [value.strip() for value in (term["value"] or term["values"] or "").split(",")]
    negated = operator in ("!=", "notin")
    return {"key": term["key"], "operator": "NotIn" if negated else "In", "values": values}


def parse(text: str) -> Callable[[Mapping[str, str]], bool]:
    """As kubectl takes it. An empty selector matches everything."""
    rules, position, text = [], 0, text.strip()
    while position < len(text):
        if len(text) > _MAX_LENGTH or not (term := _TERM.match(text, position)):
            raise ValueError(f"{text[:100]!r} is not a label selector")
        rules.append(_rule(term))
        position = term.end()
    return lambda labels: all(_holds(rule, labels) for rule in rules)
