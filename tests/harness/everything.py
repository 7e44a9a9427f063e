"""All that a tenant's API serves: listed, followed by watches, and changed at random."""

import threading
import time
from contextlib import suppress

from hangar._kube import discovery
from hangar._kube.merge import without
from hangar._kube.objects import (
    ADMISSION_WEBHOOK,
    CONFIG_MAP,
    CRD,
    DEPLOYMENT,
    NAMESPACE,
    ROLE,
    ROLE_BINDING,
    SECRET,
    SERVICE,
    Kind,
    dig,
    is_deleting,
    key_of,
)
from hangar._kube.verbs import ApiError, Request, Unreachable, target, watch_event

from harness import eventually

_PASSING = ("leases", "events", "componentstatuses", "servicecidrs")
_COLLECTORS = {"orphan", "foregroundDeletion"}
_HELD = {"finalizers": ["hangar.test/held"]}


def _plain(item):
    return without(item, ["apiVersion", "kind", "metadata.resourceVersion"])


def everything(client, keep=_plain):
    """By plural and key."""
    kinds = {}
    for root in ("/api", "/apis"):
        served = client.send(Request("GET", root, accept=discovery.AGGREGATED))
        for kind, entry in discovery.served_in(served):
            if "list" in entry["verbs"] and kind.plural not in _PASSING:
                kinds.setdefault(kind.plural, kind)
    return {(p, key_of(one)): keep(one) for p, kind in kinds.items() for one in client.items(kind)}


def at_rest(client):
    """Everything, once the controllers have done what they can."""

    def if_unchanged():
        with suppress(ApiError):  # A CRD has just gone.
            before = everything(client)
            going = [
                one for (p, _), one in before.items() if p == "namespaces" and is_deleting(one)
            ]
            time.sleep(0.3)
            is_swept = all(dig(one, "status.conditions") for one in going)
            is_collected = not any(
                _COLLECTORS.intersection(dig(one, "metadata.finalizers", []))
                for one in before.values()
            )
            return is_swept and is_collected and before == everything(client) and before
        return None

    return eventually(if_unchanged, 120)


def differences(found, expected):
    return {
        key: (found.get(key), expected.get(key))
        for key in found.keys() | expected.keys()
        if found.get(key) != expected.get(key)
    }


class Informers:
    """They list once. After that they have only their watches, which must never expire."""

    def __init__(self, client, kinds):
        self._client, self._done, self._plurals = (
            client,
            threading.Event(),
            {k.plural for k in kinds},
        )
        self.objects, self.errors, self._threads = {}, [], []
        for kind in kinds:
            listed = client.list(kind)
            self.objects |= {(kind.plural, key_of(one)): _plain(one) for one in listed["items"]}
            version = int(listed["metadata"]["resourceVersion"])
            self._threads.append(threading.Thread(target=self._follow, args=(kind, version)))

    def __enter__(self):
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_):
        self._done.set()
        for thread in self._threads:
            thread.join()

    def await_state(self, state):
        expected = {key: one for key, one in state.items() if key[0] in self._plurals}
        with suppress(AssertionError):
            eventually(lambda: self.errors or self.objects == expected, 30)
        assert (self.errors, differences(dict(self.objects), expected)) == ([], {})

    def _follow(self, kind, version):
        while not self._done.is_set():
            query = {"timeoutSeconds": 2, "resourceVersion": version, "allowWatchBookmarks": True}
            try:
                for line in self._client.lines(target(kind.path(), watch=1, **query)):
                    change, item = watch_event(line)
                    former, version = version, int(item["metadata"]["resourceVersion"])
                    if change == "BOOKMARK":
                        continue
                    self.errors += [f"{kind.plural} went to {version}"] * (version <= former)
                    self.objects[key := (kind.plural, key_of(item))] = _plain(item)
                    if change == "DELETED":
                        del self.objects[key]
            except (ApiError, Unreachable) as error:
                self.errors.append(error)
                return


def custom(number):
    return Kind(f"g{number % 2}.hangar.test/v1", f"Thing{number}", f"thing{number}s")


def definition(kind):
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    spec = {
        "group": kind.group,
        "scope": "Namespaced",
        "names": {"kind": kind.name, "plural": kind.plural},
        "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
    }
    return CRD.new(f"{kind.plural}.{kind.group}", spec=spec)


def service(key, number):
    """With an address and a node port of that number's own."""
    port = {"port": 80, "nodePort": 30100 + number}
    spec = {"type": "NodePort", "clusterIP": f"10.96.0.{100 + number}", "ports": [port]}
    return SERVICE.new(key, spec=spec)


def deployment(key, replicas):
    labels = {"app": key.partition("/")[2]}
    pod = {"metadata": {"labels": labels}, "spec": {"containers": [{"name": "c", "image": "i"}]}}
    spec = {"replicas": replicas, "selector": {"matchLabels": labels}, "template": pod}
    return DEPLOYMENT.new(key, spec=spec)


def dead_webhook():
    rule = {"apiGroups": [""], "apiVersions": ["*"], "operations": ["*"], "resources": ["secrets"]}
    hook = {
        "name": "dead.hangar.test",
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "clientConfig": {"url": "https://127.0.0.1:9"},
        "rules": [rule],
    }
    return ADMISSION_WEBHOOK.new("dead", webhooks=[hook])


def change_at_random(client, random, count):
    """Makes so many changes. The names are few, so that they meet each other's objects."""

    def some_object():
        number, namespace = random.randrange(4), random.choice(["default", "n0", "n1"])
        key, text = f"{namespace}/o{number}", f"{random.random():.6f}"[:8]
        held = _HELD if random.random() < 0.3 else {}
        role = {"apiGroup": ROLE.group, "kind": "Role", "name": "o0"}
        return random.choice(
            [
                (NAMESPACE, NAMESPACE.new(f"n{number % 2}", {"labels": {"a": text}})),
                (NAMESPACE, NAMESPACE.new(f"n{number % 2}")),
                (CONFIG_MAP, CONFIG_MAP.new(key, held, data={"a": text})),
                (SECRET, SECRET.new(key, stringData={"a": text})),
                (SERVICE, service(key, random.randrange(6))),
                (DEPLOYMENT, deployment(key, random.randrange(3))),
                (
                    ROLE,
                    ROLE.new(
                        key, rules=[{"apiGroups": [""], "resources": [text], "verbs": ["*"]}]
                    ),
                ),
                (
                    ROLE_BINDING,
                    ROLE_BINDING.new(key, roleRef=role, subjects=[{"kind": "User", "name": text}]),
                ),
                (CRD, definition(custom(1 + number % 2))),
                (custom(number % 3), custom(number % 3).new(key, held, spec={"a": text})),
                (custom(0), custom(0).new(key, held, spec={"a": text})),
                (ADMISSION_WEBHOOK, dead_webhook()),
            ]
        )

    while count:
        kind, resource = some_object()
        with suppress(ApiError):  # An address is taken, a namespace is going, the webhook is down.
            if random.random() < 0.7:
                count -= bool(client.apply(kind, resource))
            else:
                how = random.choice(["Background", "Background", "Foreground", "Orphan"])
                if kind == SECRET:  # The webhook would keep the collector's finalizer on it.
                    how = "Background"
                count -= bool(client.delete(kind, key_of(resource), propagationPolicy=how))
