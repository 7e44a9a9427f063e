import re
from decimal import Decimal


def bytes_in(quantity: int | str) -> int:
    """Of a Kubernetes quantity that has been validated, such as 1.5Gi."""
    parts = re.fullmatch(r"([0-9.]+(?:[eE][0-9]+)?)([mkKMGTPE]?)(i?)", str(quantity))
    assert parts, quantity
    power = -1 if parts[2] == "m" else " KMGTPE".index(parts[2].upper() or " ")
    return int(Decimal(parts[1]) * Decimal(1024 if parts[3] else 1000) ** power)
