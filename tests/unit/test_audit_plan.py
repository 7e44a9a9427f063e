import random

import pytest

from hangar._features.audit.plan import rbac, summary
from hangar._features.audit.plan.events import Parser, Request
from hangar._features.audit.plan.rbac import Grant
from hangar._kube.models import PolicyRule

ACCOUNT = "home/operator"


def request(verb, resource, namespace="", name="", time=0, status=200, **more):
    user = rbac.user_of(ACCOUNT)
    return Request(time, user, "op", verb, "", "v1", resource, namespace, name, status, 0, **more)


def grants_in(roles):
    return [
        Grant("printed", role["metadata"].get("namespace", ""), PolicyRule.parse(rule))
        for role in roles
        for rule in role.get("rules", [])
    ]


@pytest.mark.parametrize("seed", range(200))
def test_the_roles_allow_every_request_and_have_no_verb_to_spare(seed):
    choose = random.Random(seed).choice
    asked = [
        request(
            choose(["get", "list", "watch", "update", "delete"]),
            choose(["pods", "pods/status", "secrets"]),
            choose(["", "home", "home", "test-1", "test-2"]),
            choose(["a", "b"]),
        )
        for _ in range(choose([1, 3, 12]))
    ]
    given = [
        Grant(
            "given", choose(["", "test-1"]), PolicyRule(["*"], ["*"], ["*"], choose([[], ["a"]]))
        )
    ]
    printed = grants_in(rbac.review(ACCOUNT, asked, given).roles)
    parts = [part for grant in printed for part in grant.parts()]

    def allow_all(grants):
        return all(any(grant.allows(one.attributes) for grant in grants) for one in asked)

    assert allow_all(parts)
    assert not any(allow_all([one for one in parts if one is not part]) for part in parts)
    assert rbac.review(ACCOUNT, asked, printed).unused == []


def test_the_roles_fit_the_next_run_and_keep_what_cannot_be_seen():
    asked = [
        request("watch", "pods", is_streaming_list=True),
        request("create", "configmaps", "test-1", "a", status=201),
        request("get", "secrets", "home", "key"),
        request("get", "", name="/version"),
    ]
    given = [
        Grant("own", "", PolicyRule(["bind", "get"], [""], ["pods", "pods/finalizers"])),
        Grant("own", "home", PolicyRule(["get"], [""], ["secrets"], ["key", "other"])),
        Grant("public", "", PolicyRule(["get"], non_resource_urls=["/vers*"]), is_own=False),
    ]
    review = rbac.review(ACCOUNT, asked, given)
    assert {
        (g.namespace, *g.rule.verbs, *g.rule.resources, *g.rule.resource_names)
        for g in grants_in(review.roles)
    } == {
        ("", "create", "configmaps"),
        ("", "watch", "pods"),
        ("", "bind", "pods"),
        ("", "bind", "pods/finalizers"),
        ("home", "get", "secrets", "key"),
    }
    assert len(review.unused) == 2 and len(review.caveats) == 2


def writes(count, every, **more):
    return [request("patch", "pods", "a", "p", number * every, **more) for number in range(count)]


@pytest.mark.parametrize(
    ("requests", "changed_until", "words"),
    [
        (writes(20, 1), 30, None),
        (writes(20, 1), 5, "20 times in 19.0 s. At least 14 changed nothing."),
        (writes(60, 0.1), None, "60 times in 5.9 s."),
        (writes(60, 1), None, None),
        (writes(60, 0.1, status=201), None, None),
        (writes(60, 0.1, is_dry_run=True), None, None),
        ([*writes(20, 1), request("delete", "pods", "a", "p", 20)], 5, None),
        (
            [w._replace(verb="update", resource_version="7") for w in writes(12, 9)],
            None,
            "At least 11 changed nothing.",
        ),
    ],
)
def test_hot_loops(requests, changed_until, words):
    found = summary.hot_loops(requests, lambda _: changed_until)
    assert [line.endswith(words) for line in found] == [True] * bool(words)


@pytest.mark.parametrize("line", [b"", b"{", b'{"kind":"Event"}', b"\xff\0", b'{"verb": "\xff"}'])
def test_a_damaged_line_is_passed_over(line):
    assert Parser().parse(line) is None
