import re
from decimal import Decimal


def bytes_in(quantity: int | str) -> int:
    """Of a Kubernetes quantity that has been validated, such as 1.5Gi."""
    parts = re.fullmatch(r"([0-9.]+(?:[eE][0-9]+)?)([mkKMGTPE]?)(i?)", str(quantity))
    assert parts, quantity
    power = -1 if parts[2] == "m" else " KMGTPE".index(parts[2].upper() or " ")
    return int(Decimal(parts[1]) * Decimal(1024 if parts[3] else 1000) ** power)


def parse(text: str) -> int | None:
    """The bytes in what a user has typed, if that is a quantity."""
    is_quantity = re.fullmatch(r"[0-9]{1,18}(\.[0-9]+)?([KMGTP]i|[kMGTP])?", text)
    return bytes_in(text) if is_quantity else None


def shown(size: int) -> str:
    power = min(max(size.bit_length() - 1, 0) // 10, 4)
    return f"{round(size / 1024**power, 1):g}{['', 'Ki', 'Mi', 'Gi', 'Ti'][power]}"
