import json
import socket

import jwt
import pytest

from hangar._kube.objects import CLUSTER_ROLE, CONFIG_MAP, EVENT

from harness import eventually
from harness.fleet import Route, entry, provider

BUILT_IN = {"get", "list", "events", "logs", "apply"}
PING = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "ping"})
BOMB = "\n".join(f"a{n}: &a{n} [{f'*a{n - 1},' * 9 if n else 1}]" for n in range(6))
FORGED = {"X-Remote-User": "root", "X-Hangar-Tenant": "default/b", "X-Hangar-User": "root"}


@pytest.fixture
def a(hangar):
    return Route(hangar, "a", "path")


@pytest.mark.parametrize("mode", ["auto", "legacy"])
def test_the_built_in_tools(hangar, a, mode):
    how, note = (
        {"login": a.access, "mode": mode},
        CONFIG_MAP.new(f"default/{mode}", data={"a": "b"}),
    )
    assert a.tools(**how) == BUILT_IN
    assert (
        a.call("apply", {"manifest": json.dumps(note)}, **how)
        == f"ConfigMap default/{mode} applied"
    )
    assert json.loads(a.call("get", {"kind": "ConfigMap", "name": mode}, **how))["data"] == {
        "a": "b"
    }
    page = json.loads(a.call("list", {"kind": "Namespace", "limit": 1}, **how))
    assert len(page["items"]) == 1 and page["next"]
    about = {"kind": "ConfigMap", "name": mode, "namespace": "default"}
    hangar.client("a").create(
        EVENT, EVENT.new(f"default/{mode}", involvedObject=about, message="Hello.")
    )
    assert a.call("events", {"name": mode}, **how).endswith(f"ConfigMap/{mode}: Hello.")


@pytest.mark.parametrize(
    ("tool", "arguments", "cause"),
    [
        ("logs", {"pod": "absent"}, "not found"),
        ("get", {"kind": "Kyte", "name": "a"}, "no kind Kyte"),
        ("get", {"kind": "Pod", "name": "../../secrets"}, "name: String should match"),
        ("apply", {"manifest": "a: ["}, "Correct the YAML"),
        ("apply", {"manifest": "a: !!bool x"}, "does not fit"),
        ("apply", {"manifest": BOMB}, "30,000 values"),
        ("apply", {"manifest": "- 1"}, "needs an apiVersion"),
        ("nobody__tool", {}, "no tool"),
    ],
)
def test_bad_arguments_are_explained(a, tool, arguments, cause):
    answer = a.call(tool, arguments, login=a.access)
    assert answer.startswith("Error: ") and cause in answer


def test_a_call_has_the_callers_rights_and_no_others(hangar, a):
    token, b = a.token("viewer", "view"), Route(hangar, "b", "path")
    how = {"token": token, "headers": FORGED}
    eventually(lambda: "items" in a.call("list", {"kind": "ConfigMap"}, **how))
    assert "forbidden" in a.call("list", {"kind": "Secret"}, **how)
    assert "forbidden" in a.call(
        "apply", {"manifest": json.dumps(CONFIG_MAP.new("default/no"))}, **how
    )
    for credentials in ({}, {"token": token}, {"login": a.access}, {"token": "nonsense"}):
        assert b.ask("/mcp", headers=FORGED, body=PING, **credentials)[0] == 401
    assert (
        a.ask("/mcp", a.access, headers={"Origin": "https://elsewhere.test"}, body=PING)[0] == 403
    )
    assert a.ask("/mcp", a.access, body=" " * 2**21)[0] == 413


def test_a_providers_tools_are_there_while_others_are_down(hangar, a):
    b, token = Route(hangar, "b", "path"), a.token("forecaster")
    with provider() as url, socket.create_server(("127.0.0.1", 0)) as silent:
        hangar.apply(
            entry("weather", mcp={"url": f"{url}/mcp"}),
            entry("down", mcp={"url": "http://127.0.0.1:9/mcp"}),
            entry("hung", mcp={"url": f"http://127.0.0.1:{silent.getsockname()[1]}/mcp"}),
            entry(
                "elsewhere",
                mcp={"url": f"{url}/mcp"},
                tenantSelector={"matchLabels": {"no": "one"}},
            ),
        )
        eventually(
            lambda: a.tools(login=a.access) == BUILT_IN | {"weather__echo", "weather__flood"}
        )
        assert a.call("weather__flood", login=a.access).startswith("Error: Provider weather")
        assert "Provider down is down" in a.call("down__echo", login=a.access)
        assert "no tool" in a.call("elsewhere__echo", login=a.access)

        how = {"token": token, "headers": FORGED}
        assert a.tools(**how) == BUILT_IN and "forbidden" in a.call(
            "weather__echo", {"word": "x"}, **how
        )
        use = {"apiGroups": ["kubehangar.io"], "resources": ["catalogentries"], "verbs": ["use"]}
        hangar.client("a").create(
            CLUSTER_ROLE, CLUSTER_ROLE.new("use", rules=[use | {"resourceNames": ["weather"]}])
        )
        a.kubectl(
            "create",
            "clusterrolebinding",
            "use",
            "--clusterrole=use",
            "--serviceaccount=default:forecaster",
        )
        eventually(lambda: "weather__echo" in a.tools(**how))
        told = json.loads(a.call("weather__echo", {"word": "rain"}, **how))

        user, headers = "system:serviceaccount:default:forecaster", told["headers"]
        assert (told["word"], headers["x-hangar-tenant"], headers["x-hangar-user"]) == (
            "rain",
            "default/a",
            user,
        )
        assert token not in str(headers) and "root" not in headers.values()
        assertion = headers["authorization"].removeprefix("Bearer ")
        (connection := a.connect()).request("GET", "/jwks")
        (key,) = jwt.PyJWKSet.from_dict(json.load(connection.getresponse())).keys
        claims = jwt.decode(assertion, key, ["ES256"], audience="weather")
        assert (claims["sub"], claims["tenant"]) == (user, "default/a")

        assert (
            a.who(token=assertion) == user and a.ask("/api/v1/secrets", token=assertion)[0] == 403
        )
        assert b.who(token=assertion) == a.who(token=assertion[:-4] + "AAAA") == 401
        assert a.ask("/mcp", token=assertion, body=PING)[0] == 403
    hangar("catalog", "remove", "weather")
    eventually(lambda: a.who(token=assertion) == 401)
