import re

_UNITS = {"d": 86400, "h": 3600, "m": 60, "s": 1, "ms": 0.001}


def seconds(text: str) -> float:
    """Raises ValueError."""
    parts = re.findall(r"([0-9]{1,9}(?:\.[0-9]+)?)(ms|d|h|m|s|$)", text[:100])
    if not parts or "".join(number + unit for number, unit in parts) != text:
        raise ValueError(f"{text[:100]!r} is not a duration. Write one like 90s, 5m or 1h30m.")
    return sum(float(number) * _UNITS[unit or "s"] for number, unit in parts)
