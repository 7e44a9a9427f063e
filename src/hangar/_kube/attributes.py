"""What a request asks for, as an API server reads that from its method and URL."""

from typing import NamedTuple, Self
from urllib.parse import parse_qsl, unquote

WRITES = ("create", "update", "patch", "delete", "deletecollection")
VERBS = ("get", "list", "watch", *WRITES)

_VERB_OF = {"POST": "create", "PUT": "update", "PATCH": "patch", "DELETE": "delete"}


class Attributes(NamedTuple):
    verb: str
    group: str = ""
    version: str = ""
    resource: str = ""
    """As in RBAC, with any subresource after a slash. It is empty for other paths."""
    namespace: str = ""
    name: str = ""
    """Without a resource, the path."""

    @classmethod
    def of(cls, method: str, target: str) -> Self:
        path, _, query = target.partition("?")
        root, *parts = unquote(path).strip("/").split("/")
        parts = ["", *parts] if root == "api" else parts
        if root not in ("api", "apis") or len(parts) < 3:
            return cls(method.lower(), name=path)
        group, version, *rest = parts
        verb, options = _VERB_OF.get(method, "get"), dict(parse_qsl(query))
        if rest[0] == "watch" and rest[1:]:
            verb, rest = "watch", rest[1:]
        namespace = rest[1] if rest[0] == "namespaces" and rest[1:] else ""
        if namespace and rest[2:] and rest[2] not in ("status", "finalize"):
            rest = rest[2:]
        resource, name, subresource = [*rest, "", ""][:3]
        if not name and verb == "delete":
            verb = "deletecollection"
        elif not name and verb == "get":
            verb = "list" if options.get("watch", "0").lower() in ("0", "false") else "watch"
            fields = (term.partition("=") for term in options.get("fieldSelector", "").split(","))
            name = next((v.lstrip("=") for field, _, v in fields if field == "metadata.name"), "")
        return cls(verb, group, version, f"{resource}/{subresource}".rstrip("/"), namespace, name)

    @property
    def type(self) -> str:
        """As kubectl writes it, such as deployments.apps/scale, or else the path."""
        plural, slash, subresource = self.resource.partition("/")
        return f"{plural}.{self.group}".rstrip(".") + slash + subresource or self.name

    def is_for(self, resource: str) -> bool:
        """With or without the group."""
        return resource.lower() in (self.resource, self.type)

    def __str__(self) -> str:
        key = "/".join(filter(None, (self.namespace, self.name))) if self.resource else ""
        return f"{self.verb} {self.type} {key}".rstrip()
