"""A ServiceAccount's requests against its roles: what it lacks, and what it never needed."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Iterator, Sequence
from typing import NamedTuple

from hangar._features.audit.plan.events import ESCALATE, Request
from hangar._features.audit.plan.summary import times
from hangar._kube import objects
from hangar._kube.attributes import Attributes
from hangar._kube.models import PolicyRule
from hangar._kube.objects import Object, pruned
from hangar._kube.planned import binding, make
from hangar._support import yamltext

_UNSEEN_VERBS = ("approve", "attest", "bind", "escalate", "impersonate", "sign", "use")
"""An API server checks these in the course of another request, and does not record them."""


class Grant(NamedTuple):
    role: str
    namespace: str
    """Of the RoleBinding, if it is one."""
    rule: PolicyRule
    is_own: bool = True
    """Otherwise every ServiceAccount has it."""

    def allows(self, asked: Attributes) -> bool:
        rule = self.rule
        if self.namespace not in ("", asked.namespace) or not {"*", asked.verb} & {*rule.verbs}:
            return False
        if not asked.resource:
            return any(
                url == asked.name or (url.endswith("*") and asked.name.startswith(url.rstrip("*")))
                for url in rule.non_resource_urls
            )
        spellings = {"*", asked.resource, "*/" + asked.resource.partition("/")[2]}
        return bool(
            {"*", asked.group} & {*rule.api_groups}
            and spellings & {*rule.resources}
            and asked.name in (rule.resource_names or [asked.name])
        )

    def parts(self) -> Iterator["Grant"]:
        """With one verb and one resource each."""
        rule = self.rule
        for group, resource, verb in itertools.product(
            rule.api_groups, rule.resources, rule.verbs
        ):
            yield self._replace(rule=PolicyRule([verb], [group], [resource], rule.resource_names))
        for url, verb in itertools.product(rule.non_resource_urls, rule.verbs):
            yield self._replace(rule=PolicyRule([verb], non_resource_urls=[url]))


class Review(NamedTuple):
    """The lists hold sentences."""

    denied: list[str]
    unused: list[str]
    roles: list[Object]
    """The smallest roles that allow all that was asked, with their bindings."""
    caveats: list[str]

    def __str__(self) -> str:
        lines = self.denied or ["Nothing was denied."]
        lines = [*lines, *(self.unused or ["Every rule was used."]), *self.caveats]
        return "\n".join(lines)

    @property
    def yaml(self) -> str:
        comments = [*self.caveats, *["It has needed no role."] * (not self.roles)]
        return "".join(f"# {line}\n" for line in comments) + yamltext.dump(*self.roles)


def user_of(service_account: str) -> str:
    return "system:serviceaccount:" + service_account.replace("/", ":")


def _needs(request: Request) -> Iterator[Attributes]:
    asked = request.attributes._replace(version="")
    if asked.verb == "create" and asked.resource and "/" not in asked.resource:
        asked = asked._replace(name="")  # It is only in the body, which RBAC does not read.
    yield asked
    if asked.verb in ("update", "patch") and (request.status == 201 or request.denied == "create"):
        yield asked._replace(verb="create")


def denials(requests: Iterable[Request]) -> list[str]:
    """Each names the missing rule."""
    counts: Counter[tuple[str, Attributes]] = Counter()
    namespaces: defaultdict[tuple[str, Attributes], set[str]] = defaultdict(set)
    for one in filter(lambda one: one.denied, requests):
        asked = Attributes(
            one.denied, one.group, "", one.resource, "", one.name * (not one.resource)
        )
        counts[one.user, asked] += 1
        namespaces[one.user, asked].add(one.namespace)
    lines = []
    for (user, asked), count in counts.items():
        spaces = sorted(namespaces[user, asked])
        where = "cluster-wide" if "" in spaces else f"in namespace {spaces[0]}"
        where += f" and {len(spaces) - 1} more" * (len(spaces) > 1 and "" not in spaces)
        what = f'apiGroups: ["{asked.group}"], resources: [{asked.resource}]'
        what = what if asked.resource else f'nonResourceURLs: ["{asked.name}"]'
        rule = f"{{{what}, verbs: [{asked.verb}]}}"
        cause = f"{asked.verb} {asked.type} {where}. It lacks the rule {rule}"
        if asked.verb == ESCALATE:
            cause = f"grant rights that it lacks, in {asked.type} {where}. Give it those rights"
        lines.append(f"Denied {times(count)}: {user} may not {cause}.")
    return lines


def _unused(parts: Iterable[Grant], needs: set[Attributes]) -> list[str]:
    verbs: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
    for part in parts:
        rule = part.rule
        if rule.verbs[0] not in _UNSEEN_VERBS and not any(map(part.allows, needs)):
            group, resource = "".join(rule.api_groups), "".join(rule.resources)
            what = Attributes("", group, "", resource, "", "".join(rule.non_resource_urls)).type
            verbs[part.role, what] += [
                verb for verb in rule.verbs if verb not in verbs[part.role, what]
            ]
    return [
        f"Never used in {role}: {', '.join(vs)} on {what}." for (role, what), vs in verbs.items()
    ]


def _rules(needs: Iterable[Attributes]) -> list[Object]:
    """A need has a name only if its rule is to have one."""
    names: defaultdict[tuple[str, str, str], set[str]] = defaultdict(set)
    for need in needs:
        names[need.group, need.resource, need.verb].add(need.name)
    verbs: defaultdict[tuple[str, str, tuple[str, ...]], list[str]] = defaultdict(list)
    for (group, resource, verb), named in sorted(names.items()):
        verbs[group, resource, () if "" in named else tuple(sorted(named))].append(verb)
    return [
        pruned(
            {
                "apiGroups": [group],
                "resources": [resource],
                "resourceNames": [*named],
                "verbs": listed,
            }
        )
        if resource
        else {"nonResourceURLs": [*named], "verbs": listed}
        for (group, resource, named), listed in verbs.items()
    ]


def _is_among(need: Attributes, wide: set[Attributes]) -> bool:
    return any(need._replace(namespace="", name=name) in wide for name in ("", need.name))


def _roles(
    account: str, needs: set[Attributes], own: Sequence[Grant], cluster_scoped: Container[str]
) -> list[Object]:
    home, _, name = account.partition("/")
    by_namespace: defaultdict[str, list[Attributes]] = defaultdict(list)
    # One that watches across namespaces works in any, and not just in those of its tests.
    is_cluster_wide = any(
        n.verb in ("list", "watch") and not (n.namespace or n.type in cluster_scoped)
        for n in needs
    )
    for need in needs:
        granting = [grant for grant in own if grant.allows(need)]
        is_named = not need.resource or (granting and all(g.rule.resource_names for g in granting))
        is_for_itself = need.namespace == home and (is_named or need.resource == "leases")
        is_anywhere = need.resource.startswith("namespaces") or (
            is_cluster_wide and not is_for_itself
        )
        is_confined = granting and all(grant.namespace for grant in granting)
        place = "" if is_anywhere and not is_confined else need.namespace
        by_namespace[place].append(need if is_named else need._replace(name=""))
    wide = {need._replace(namespace="") for need in by_namespace.get("", [])}
    rules: defaultdict[str, list[Object]] = defaultdict(list)
    for place, found in by_namespace.items():
        if rest := [need for need in found if not (place and _is_among(need, wide))]:
            rules[place] = _rules(rest)
    for part in (part for grant in own for part in grant.parts()):
        if part.rule.verbs[0] in _UNSEEN_VERBS:
            rules[part.namespace].append(part.rule.to_dict())
    subject, planned = {"kind": "ServiceAccount", "name": name, "namespace": home}, []
    for place, listed in sorted(rules.items()):
        key = f"{place}/{name}" if place else f"{home}-{name}"
        planned += make(objects.ROLE if place else objects.CLUSTER_ROLE, key, rules=listed)
        planned += binding(key, key.rpartition("/")[2], subject)
    return [resource for _, resource in planned]


def _caveats(
    requests: Sequence[Request], needs: set[Attributes], own: Sequence[Grant]
) -> list[str]:
    listed = {need.type for need in needs if need.verb == "list"}
    streamed = sorted({one.attributes.type for one in requests if one.is_streaming_list} - listed)
    caveats = {
        f"It has listed {', '.join(streamed)} by a watch. Where the feature gate WatchList "
        "is off, it needs the verb list too.": streamed,
        "It writes roles or bindings, so it also needs every right that they grant.": any(
            one.is_write and one.group == objects.ROLE.group for one in requests
        ),
        "Keep the rules for finalizers on clusters that have the admission plugin "
        "OwnerReferencesPermissionEnforcement, such as OpenShift.": any(
            resource.endswith("/finalizers") for grant in own for resource in grant.rule.resources
        ),
    }
    return [text for text, holds in caveats.items() if holds]


def review(
    account: str,
    requests: Iterable[Request],
    grants: Sequence[Grant],
    cluster_scoped: Container[str] = (),
) -> Review:
    """`cluster_scoped` has types such as nodes, which no namespace holds."""
    requests = [one for one in requests if one.user == user_of(account)]
    own, shared = [g for g in grants if g.is_own], [g for g in grants if not g.is_own]
    asked = {need for one in requests for need in _needs(one)}
    needs = {need for need in asked if not any(grant.allows(need) for grant in shared)}
    return Review(
        denials(requests),
        _unused((part for grant in own for part in grant.parts()), needs),
        _roles(account, needs, own, cluster_scoped),
        _caveats(requests, needs, own),
    )
