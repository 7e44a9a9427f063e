"""What can be waited for, in kubectl's notation."""

import json
import re
from collections.abc import Callable
from typing import NamedTuple

from hangar._kube import readiness
from hangar._kube.objects import Object
from hangar._kube.readiness import State
from hangar._support.errors import BadInput

FORMS = "ready, condition=NAME[=STATUS], jsonpath={.path}[=VALUE], create or delete"
_MAX_LENGTH = 1000


class Goal(NamedTuple):
    judge: Callable[[Object], State]
    """Of an object that exists."""
    absence: bool = False


def _field(text: str) -> Goal:
    import jsonpath

    match = re.fullmatch(r"'?\{(.*?)\}'?(?:==?(.*))?|([^={]+)(?:==?(.*))?", text, re.DOTALL)
    if not match:
        raise BadInput(f"jsonpath={text} is not like jsonpath={{.status.phase}}=Running.")
    written, wanted = (match[1], match[2]) if match[3] is None else (match[3], match[4])
    # kubectl escapes the dots in a key, and lets it have slashes and dashes.
    standard = re.sub(
        r"""("[^"]*"|'[^']*')|\.([A-Za-z_](?:\\\.|[-\w/])*)""",
        lambda step: step[1] or "[{}]".format(json.dumps(step[2].replace("\\.", "."))),
        written if written.startswith((".", "$")) else f".{written}",
    )
    try:
        path = jsonpath.compile("$" + standard.removeprefix("$").replace(".[", "..["))
    except (jsonpath.JSONPathError, RecursionError, re.error) as error:
        raise BadInput(f"{written!r} is not a JSONPath. Write one like .status.phase.") from error

    def judge(resource: Object) -> State:
        if "status" in written and not readiness.is_current(resource):
            return State(False, readiness.OUTDATED)
        found = [v if isinstance(v, str) else json.dumps(v) for v in path.findall(resource)]
        if not found:
            return State(False, f"it has no {written} yet")
        met = wanted is None or set(found) == {wanted}
        if resource["kind"] == "Secret":
            return State(met, f"{written} {'is as asked' if met else 'has another value'}")
        return State(met, f"{written} is {', '.join(found)[:200]}")

    return Goal(judge)


def parse(text: str) -> Goal:
    form, _, rest = text.partition("=")
    match form.lower(), rest:
        case _ if len(text) > _MAX_LENGTH:
            raise BadInput(f"What to wait for has over {_MAX_LENGTH} characters. Shorten it.")
        case "ready", "":
            return Goal(readiness.state)
        case "create", "":
            return Goal(lambda _: State(True, "it exists"))
        case "delete", "":
            return Goal(_remaining, absence=True)
        case "condition", _ if re.fullmatch("[^=]+(=(?i:true|false|unknown))?", rest):
            return Goal(lambda resource: readiness.condition_state(resource, *rest.split("=")))
        case "jsonpath", _ if rest:
            return _field(rest)
    raise BadInput(f"Cannot wait for {text!r}. Write {FORMS}.")


def _remaining(resource: Object) -> State:
    metadata = resource["metadata"]
    if "deletionTimestamp" in metadata and (finalizers := metadata.get("finalizers")):
        return State(False, f"its deletion waits for {', '.join(finalizers)}")
    return State(False, "it still exists")
