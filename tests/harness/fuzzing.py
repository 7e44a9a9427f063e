"""Seeded damage to bytes and to documents."""

import copy
import os

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", "500"))

_ODD = [
    *(None, True, 0, -1, 2**31, 2**63, 1.5, float("inf"), [], {}, [[]], [None], {"": None}),
    *("", " ", "/", "-", "\0", "\n", "\x1b[2J", "é", "a" * 5000, "9" * 5000, ",", "=", "a=b,,="),
    *("{", "- - a", "kind: [", "*a", "/²", "::", "0.0.0.0", "x:v1.2.3", "../..", "%s{0}"),
]


def spoilt(data, chance):
    data = bytearray(data)
    for _ in range(chance.randrange(1, 4)):
        start, other = chance.randrange(len(data) + 1), chance.randrange(len(data) + 1)
        new = chance.choice([chance.randbytes(chance.randrange(3)), data[other : other + 20]])
        data[start : start + chance.choice([0, 1, len(new), 20])] = new
    return bytes(data)


def _places(value):
    if isinstance(value, dict | list):
        for step in list(value) if isinstance(value, dict) else range(len(value)):
            yield value, step
            yield from _places(value[step])


def mutated(document, chance):
    """With a value gone, odd, or taken from elsewhere in it."""
    document = copy.deepcopy(document)
    places = list(_places(document))
    (holder, step), (donor, its) = chance.choice(places), chance.choice(places)
    if chance.random() < 0.15:
        del holder[step]
    else:
        holder[step] = copy.deepcopy(chance.choice([donor[its], *chance.choices(_ODD, k=3)]))
    return document
