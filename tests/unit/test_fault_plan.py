import random

import pytest

from hangar import BadInput
from hangar._client.faults import plan, wire
from hangar._kube.attributes import Attributes

CREATE = Attributes("create", "apps", "v1", "deployments", "a")


@pytest.mark.parametrize(
    "text",
    [
        "verb=create,resource=deployments,delay=0.5",
        "Verb=CREATE, resource=Deployments.apps, delay=500ms,",
        "delay=0.5s",
    ],
)
def test_spellings(text):
    fault = plan.Fault.parse(text)
    assert fault.delay == 0.5 and fault.strikes(CREATE)
    assert not fault.strikes(Attributes("get", name="/apis"))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("verb=get", "exactly one of"),
        ("status=500,delay=1", "exactly one of"),
        ("status=200", "400 to 599"),
        ("status=many", "for status"),
        ("verb=post,status=500", "unknown verb"),
        ("verb=get,watch=cut", "is for watches"),
        ("watch=dropped", "watch=cut, expired or late"),
        ("status=500,probability=nan", "probability"),
        ("status=500,count=0", "count of 1"),
        ("delay=soon", "not a duration"),
        ("delay=2h", "0 to 3600"),
        ("code=500", "has no 'code'"),
    ],
)
def test_a_slip_is_named(text, words):
    with pytest.raises(BadInput, match=words):
        plan.Fault.parse(text)


def test_a_seed_hits_the_same_requests_whatever_comes_between():
    def met(seed, noise):
        mix, effects = plan.chaos(seed), []
        for _ in range(300):
            for _ in range(noise.randrange(3)):
                other = Attributes(noise.choice(["get", "create"]), "", "v1", "pods")
                any(fault.strikes(other) for fault in mix)
            effects.append(next((fault.effect for fault in mix if fault.strikes(CREATE)), ""))
        return effects

    first = met(1, random.Random(1))
    assert first == met(1, random.Random(2)) != met(2, random.Random(1))
    assert 15 < sum("lost" in effect for effect in first) < 45
    assert "status 409" not in first


@pytest.mark.parametrize("is_protobuf", [True, False])
def test_events_come_out_whole_however_they_are_split(is_protobuf):
    event, received, taken = wire.expiry_event(is_protobuf), bytearray(), []
    for byte in event * 3:
        received.append(byte)
        taken.append(wire.whole_events(received, is_protobuf))
    assert list(filter(None, taken)) == [event] * 3
