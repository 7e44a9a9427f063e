import random
from types import SimpleNamespace

import pytest

from hangar._controllers.context import Policy
from hangar._controllers.tenant.rollouts import DONE, TURNS, Rollouts


class Fleet:
    """Tenants that ask when woken, and report what they are told."""

    def __init__(self, limit):
        self.woken, self.stored, self.listeners = [], {}, []
        context = SimpleNamespace(
            policy=Policy(rollouts_at_once=limit),
            manages=bool,
            tenants=SimpleNamespace(listeners=self.listeners),
        )
        self.rollouts = Rollouts(context, self.woken.append)

    def report(self, key, finding, stalled=False):
        conditions = [{"type": "UpToDate", "reason": finding.reason}]
        conditions += [{"type": "Stalled", "reason": "Failing"}] * stalled
        before = self.stored.get(key, {})
        self.stored[key] = {"metadata": {"name": key}, "status": {"conditions": conditions}}
        self.listeners[0](before, self.stored[key])

    def ask(self, key, cause):
        self.report(key, finding := self.rollouts.ask(key, cause))
        return finding.reason


@pytest.mark.parametrize("seed", range(20))
def test_all_get_a_turn_and_never_too_many_at_once(seed):
    chance = random.Random(seed)
    fleet, rolling = Fleet(limit := chance.randint(1, 4)), []
    pending = {str(number): chance.choice(list(TURNS)) for number in range(20)}
    fleet.woken += pending
    while fleet.woken or rolling:
        if fleet.woken and (not rolling or chance.random() < 0.7):
            key = fleet.woken.pop(chance.randrange(len(fleet.woken)))
            if key in pending and fleet.ask(key, pending[key]) != "Queued":
                rolling.append(key)
                del pending[key]
        else:
            fleet.report(rolling.pop(chance.randrange(len(rolling))), DONE)
        assert len(rolling) <= limit
    assert not pending


def test_failed_settings_halt_settings_alone_until_they_are_mended():
    fleet = Fleet(2)
    fleet.report("bad", TURNS["settings"], stalled=True)
    fleet.report("bad", TURNS["settings"])  # A crash loop has its quiet moments.
    assert (fleet.ask("a", "settings"), fleet.ask("b", "files")) == ("Halted", "Renewing")
    fleet.report("bad", DONE)
    assert fleet.woken == ["a"] and fleet.ask("a", "settings") == "Rolling"


def test_a_tenants_own_secrets_hold_up_nobody():
    fleet = Fleet(1)
    fleet.report("bad", TURNS["files"], stalled=True)
    assert fleet.ask("a", "settings") == "Rolling"
