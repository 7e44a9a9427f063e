import random
from types import SimpleNamespace

import pytest

from hangar._api.tenant import Tenant
from hangar._controller.options import Options
from hangar._features.tenant.rollouts import DONE, ROLLING, Rollouts
from hangar._kube.model import ObjectMeta
from hangar._support.errors import Stalled


class Fleet:
    """Tenants that ask when woken, and report what they are told."""

    def __init__(self, limit):
        self.woken, self.stored, self.listeners = [], {}, []
        hub = SimpleNamespace(
            options=Options(concurrent_rollouts=limit),
            informer=lambda _: SimpleNamespace(listeners=self.listeners),
            tenant=self.stored.get,
            requeue=lambda _, key: self.woken.append(key),
        )
        self.rollouts = Rollouts(hub)

    def report(self, key, condition, stalled=False):
        before, tenant = self.stored.get(key), Tenant(ObjectMeta(key))
        tenant.set_condition(condition)
        if stalled:
            tenant.set_not_ready(Stalled("Failing", "It fails."))
        self.stored[key] = tenant
        self.listeners[0](before, tenant)

    def ask(self, key, cause):
        self.report(key, condition := self.rollouts.ask(key, cause))
        return condition.reason


@pytest.mark.parametrize("seed", range(20))
def test_all_get_a_turn_and_never_too_many_at_once(seed):
    chance = random.Random(seed)
    fleet, rolling = Fleet(limit := chance.randint(1, 4)), []
    pending = {str(number): chance.choice(list(ROLLING)) for number in range(20)}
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


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize("broken", [{"0"}, {"7"}, set(map(str, range(20)))])
def test_one_failure_stops_nobody_and_a_bad_change_reaches_few(seed, broken):
    chance = random.Random(seed)
    fleet, rolling, pending = Fleet(limit := chance.randint(1, 4)), [], set(map(str, range(20)))
    fleet.woken += sorted(pending)
    while fleet.woken or rolling:
        if fleet.woken and (not rolling or chance.random() < 0.7):
            key = fleet.woken.pop(chance.randrange(len(fleet.woken)))
            if key in pending and fleet.ask(key, "settings") == "Rolling":
                rolling.append(key)
                pending.remove(key)
        elif (key := rolling.pop(chance.randrange(len(rolling)))) in broken:
            fleet.report(key, ROLLING["settings"], stalled=True)
        else:
            fleet.report(key, DONE)
    if len(broken) == 1:
        assert not pending
    else:
        assert 2 <= 20 - len(pending) <= max(limit, 2)
        assert {fleet.ask(key, "settings") for key in pending} == {"Halted"}


def test_failed_settings_halt_settings_alone_until_they_are_mended():
    fleet = Fleet(2)
    fleet.report("worse", ROLLING["settings"], stalled=True)
    fleet.report("bad", ROLLING["settings"], stalled=True)
    fleet.report("bad", ROLLING["settings"])  # A crash loop has its quiet moments.
    assert (fleet.ask("a", "settings"), fleet.ask("b", "files")) == ("Halted", "Renewing")
    fleet.report("bad", DONE)
    assert fleet.woken == ["a"] and fleet.ask("a", "settings") == "Rolling"


def test_a_tenants_own_secrets_hold_up_nobody():
    fleet = Fleet(1)
    fleet.report("bad", ROLLING["files"], stalled=True)
    assert fleet.ask("a", "settings") == "Rolling"
