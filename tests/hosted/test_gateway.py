"""The chart's gateway, with two replicas."""

import json

from hangar._kube.objects import CONFIG_MAP, ENDPOINT_SLICE, POD, key_of

from harness import eventually, names, sandbox, tenant_manifest
from harness.fleet import Route, entry, provider
from harness.hosting import SYSTEM


def test_a_fleets_day(host, gateways):
    hangar, sleepy = host.hangar, {names.SLEEP_ANNOTATION: "4s"}
    hangar.apply(tenant_manifest("a", 1), tenant_manifest("t", 1, annotations=sleepy))
    assert len(gateways()) == 2
    a, own = Route(hangar, "a", "path"), Route(hangar, "t")
    for via in ("sni", "path"):
        assert "kubernetes-admin" in Route(hangar, "a", via).kubectl("auth", "whoami")
        assert Route(hangar, "t", via).who(login=a.access) == 401

    trusted = hangar.tenant("a")["status"]["gateway"]["trustedKey"]
    hangar("rotate", "--system", "gateway", "key")
    assert hangar.tenant("a")["status"]["gateway"]["trustedKey"] != trusted
    eventually(lambda: a.who(login=a.access) == "kubernetes-admin")

    hangar.until("t", "Asleep")
    assert not host.pods("t") and hangar.tenant("t")["metadata"]["generation"] == 1
    for pause in ("true", None):
        hangar.hub.patch(
            names.TENANT,
            "default/t",
            {"metadata": {"annotations": {names.PAUSE_ANNOTATION: pause}}},
        )
        assert "kube-system" in own.kubectl("get", "namespaces")

    with provider(sandbox.UPLINK) as url:
        hangar.until("t", "Asleep")
        gift = CONFIG_MAP.new("default/gift")
        hangar.apply(entry("weather", gift, mcp={"url": f"{url}/mcp"}, backend={"url": url}))
        assert "gift" in hangar("kubectl", "t", "--", "get", "configmaps").stdout
        eventually(lambda: "weather__echo" in a.tools(login=a.access))
        answer = eventually(
            lambda: (
                (text := a.call("weather__echo", {"word": "x"}, login=a.access))[0] == "{" and text
            )
        )
        assert json.loads(answer)["headers"]["x-hangar-tenant"] == "default/a"
    hangar("catalog", "remove", "weather")

    for pod in gateways():
        assert "Traceback" not in "".join(hangar.hub.lines(f"{POD.path(key_of(pod))}/log"))
    hangar.hub.delete(POD, gone := key_of(gateways()[0]))
    eventually(lambda: not hangar.hub.get(POD, gone))
    assert own.who(login=own.access) == "kubernetes-admin"

    hangar("scale", "t", "--sleep-after=never")
    eventually(lambda: not hangar.hub.get(ENDPOINT_SLICE, "default/t.gateway-ipv4"))
    hangar.until("t", "Ready")
    assert "gift" not in own.kubectl("get", "configmaps")
    hangar("delete", "t")
    assert not hangar.hub.get(CONFIG_MAP, f"{SYSTEM}/route.tenant.default.t")
