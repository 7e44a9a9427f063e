"""Which request meets which fault. Pure."""

import random
from collections import Counter
from dataclasses import dataclass, fields
from typing import Any, Literal, Self

import msgspec

from hangar._kube.attributes import VERBS, Attributes
from hangar._support import duration
from hangar._support.errors import BadInput

MAX_SECONDS = 3600
_LATE_SECONDS = 1
_EFFECTS = "status, delay, answer, watch or restart"


@dataclass(eq=False, kw_only=True)
class Fault:
    verb: str = ""
    resource: str = ""
    status: int | None = None
    delay: float | None = None
    answer: Literal["lost"] | None = None
    watch: Literal["cut", "expired", "late"] | None = None
    restart: float | None = None
    """For so many seconds."""
    count: int | None = None
    probability: float = 1
    seed: int = 0

    def __post_init__(self) -> None:
        self.injected = 0
        self._seen: Counter[tuple[str, str]] = Counter()

    @classmethod
    def of(cls, settings: dict[str, Any]) -> Self:
        """From a user's keywords. Raises BadInput."""
        known = [one.name for one in fields(cls)]
        if unknown := settings.keys() - known:
            raise BadInput(f"A fault has no {min(unknown)[:60]!r}. Use {', '.join(known)}.")
        try:
            fault = msgspec.convert(settings, cls, strict=False)
        except msgspec.ValidationError as error:
            cause = str(error).replace("`", "").replace(" - at $.", " for ")
            raise BadInput(
                f"A fault is wrong: {cause}. Write answer=lost, watch=cut, expired or late, "
                "and numbers for the rest."
            ) from None
        if problem := fault._problem():
            raise BadInput(f"The fault {fault} {problem}.")
        if fault.restart is not None and fault.count is None and fault.probability == 1:
            fault.count = 1  # Or the client could never get through.
        return fault

    @classmethod
    def parse(cls, text: str) -> Self:
        """As in verb=create,resource=configmaps,status=500,count=2."""
        pairs = (item.partition("=") for item in text.lower().replace(",", " ").split())
        settings: dict[str, Any] = {name: value for name, _, value in pairs}
        for name in settings.keys() & {"delay", "restart"}:
            try:
                settings[name] = duration.seconds(settings[name])
            except ValueError as error:
                raise BadInput(f"A fault's {name}: {error}") from None
        return cls.of(settings)

    def _problem(self) -> str | None:
        delay = None if self.watch == "late" else self.delay
        effects = (self.status, delay, self.answer, self.watch, self.restart)
        checks = {
            f"needs exactly one of {_EFFECTS}": sum(one is not None for one in effects) == 1,
            f"has an unknown verb. Choose from {', '.join(VERBS)}": self.verb in ("", *VERBS),
            "is for watches. Leave out the verb": not self.watch or self.verb in ("", "watch"),
            "needs a status from 400 to 599": self.status is None or 400 <= self.status < 600,
            "needs a count of 1 or more": self.count is None or self.count > 0,
            "needs a probability above 0, and at most 1": 0 < self.probability <= 1,
            f"may last from 0 to {MAX_SECONDS} seconds": all(
                0 <= (seconds or 0) <= MAX_SECONDS for seconds in (self.delay, self.restart)
            ),
        }
        return next((problem for problem, holds in checks.items() if not holds), None)

    def __str__(self) -> str:
        given = [one.name for one in fields(self) if getattr(self, one.name) != one.default]
        return ",".join(f"{name}={getattr(self, name)}" for name in given)

    @property
    def seconds_late(self) -> float:
        return (_LATE_SECONDS if self.delay is None else self.delay) * (self.watch == "late")

    @property
    def effect(self) -> str:
        if self.watch:
            return f"events {self.seconds_late:g} s late" if self.watch == "late" else self.watch
        if self.restart is not None:
            return f"the API server restarts for {self.restart:g} s"
        if self.delay is not None:
            return f"delayed by {self.delay:g} s"
        return f"status {self.status}" if self.status else "carried out, but the answer is lost"

    def matches(self, asked: Attributes) -> bool:
        verb = "watch" if self.watch else self.verb
        is_for_it = asked.is_for(self.resource) if self.resource else bool(asked.resource)
        return (
            is_for_it and verb in ("", asked.verb) and not (self.answer and asked.verb == "watch")
        )

    def strikes(self, asked: Attributes) -> bool:
        """Each verb and resource counts by itself, so other requests do not change its luck."""
        if not self.matches(asked) or self.injected == self.count:
            return False
        self._seen[kind := (asked.verb, asked.type)] += 1
        luck = random.Random(f"{self.seed} {self.effect} {kind} {self._seen[kind]}").random()
        self.injected += (is_hit := luck < self.probability)
        return is_hit


class _Chaos(Fault):
    def matches(self, asked: Attributes) -> bool:
        """Timers drive these, so a fault that hit them would come at another point each time."""
        return asked.resource not in ("leases", "events") and super().matches(asked)


def new_seed() -> int:
    return random.randrange(10**6)


def chaos(seed: int | None) -> list[Fault]:
    """Only what a real API server can do: a patch without a version has no conflict."""
    mix: list[dict[str, Any]] = [
        *(
            {"verb": v, "answer": "lost", "probability": 0.1}
            for v in ("create", "update", "patch", "delete")
        ),
        {"verb": "update", "status": 409, "probability": 0.1},
        {"status": 429, "probability": 0.03},
        {"status": 500, "probability": 0.03},
        {"delay": 0.3, "probability": 0.1},
        {"watch": "cut", "probability": 0.3},
        {"watch": "expired", "probability": 0.2},
        {"watch": "late", "delay": 0.5, "probability": 0.3},
        {"verb": "create", "restart": 1, "probability": 0.01},
    ]
    return [] if seed is None else [_Chaos(seed=seed, **settings) for settings in mix]
