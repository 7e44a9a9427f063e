from collections.abc import Mapping

from hangar._kube.objects import Object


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
