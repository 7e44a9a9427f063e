"""The built-in tools. Each is a request or two to the tenant, as the caller."""

import asyncio
import json
import re
from abc import abstractmethod
from typing import Annotated, ClassVar

from mcp import types
from pydantic import BaseModel, Field
from pydantic.alias_generators import to_camel

from hangar._gateway.paths.upstream import Caller
from hangar._kube import discovery
from hangar._kube.objects import EVENT, POD, Kind, Object, dig, key_of, without_bookkeeping
from hangar._kube.verbs import ApiError, Request, target
from hangar._support import yamltext
from hangar._support.errors import BadInput, HangarError

_MAX_MANIFEST = 256 * 2**10
_MAX_OBJECTS = 100
_MAX_VALUES = 30_000
_NAME = r"^[^/%.][^/%]*$"

Name = Annotated[str, Field(max_length=253, pattern=_NAME)]
Limit = Annotated[int, Field(ge=1, le=500)]


async def _kind(caller: Caller, api_version: str, name: str) -> Kind:
    if request := discovery.listing_request(api_version):
        listing = request.interpret(*await caller.fetch(request))
        for kind in discovery.kinds_listed(api_version, listing).values():
            if kind.name.lower() == name.lower():
                return kind
    raise BadInput(f"This cluster has no kind {name} in {api_version}. Check the spelling.")


class Tool(BaseModel, extra="forbid", alias_generator=to_camel, hide_input_in_errors=True):
    reads_only: ClassVar[bool] = True

    @abstractmethod
    async def run(self, caller: Caller) -> str: ...

    @classmethod
    def described(cls) -> types.Tool:
        return types.Tool(
            name=cls.__name__.lower(),
            description=cls.__doc__,
            input_schema=cls.model_json_schema(),
            annotations=types.ToolAnnotations(read_only_hint=cls.reads_only),
        )


class Get(Tool):
    """Get one Kubernetes object, as JSON."""

    api_version: str = "v1"
    kind: str
    name: Name
    namespace: Name = "default"

    async def run(self, caller: Caller) -> str:
        kind = await _kind(caller, self.api_version, self.kind)
        key = f"{self.namespace}/{self.name}" if kind.namespaced else self.name
        return json.dumps(without_bookkeeping(await caller.send(Request("GET", kind.path(key)))))


class List(Tool):
    """List the objects of a kind, as JSON. Give `next` back as `cursor` for the next page."""

    api_version: str = "v1"
    kind: str
    namespace: Name | None = Field(default=None, description="All, if not given.")
    label_selector: str = ""
    limit: Limit = 50
    cursor: str = ""

    async def run(self, caller: Caller) -> str:
        kind = await _kind(caller, self.api_version, self.kind)
        within = f"{self.namespace}/" if self.namespace and kind.namespaced else ""
        query = {
            "labelSelector": self.label_selector,
            "limit": self.limit,
            "continue": self.cursor,
        }
        page = await caller.send(Request("GET", target(kind.path(within), **query)))
        items = [without_bookkeeping(kind.typed(item)) for item in page["items"]]
        return json.dumps({"items": items, "next": page["metadata"].get("continue")})


class Events(Tool):
    """The latest Events of a namespace, or of one object in it."""

    namespace: Name = "default"
    name: Annotated[str, Field(max_length=253, pattern=r"^[^,=!\\]+$")] | None = None
    limit: Limit = 50

    async def run(self, caller: Caller) -> str:
        about = self.name and f"involvedObject.name={self.name}"
        path = target(EVENT.path(f"{self.namespace}/"), fieldSelector=about, limit=2000)
        lines = [
            f"{event.get('lastTimestamp') or event['metadata']['creationTimestamp']} "
            f"{event.get('type')} {event.get('reason')} {dig(event, 'involvedObject.kind')}/"
            f"{dig(event, 'involvedObject.name')}: {event.get('message')}"
            for event in (await caller.send(Request("GET", path)))["items"]
        ]
        return "\n".join(sorted(lines)[-self.limit :]) or "There are no Events."


class Logs(Tool):
    """The end of a container's log."""

    pod: Name
    namespace: Name = "default"
    container: str = ""
    lines: Annotated[int, Field(ge=1, le=5000)] = 200
    previous: bool = False

    async def run(self, caller: Caller) -> str:
        path = target(
            f"{POD.path(f'{self.namespace}/{self.pod}')}/log",
            container=self.container,
            tailLines=self.lines,
            limitBytes=2**20,
            previous=self.previous and "true",
        )
        code, body = await caller.fetch(Request("GET", path))
        if code >= 300:
            raise ApiError(code, body)
        return body.decode(errors="replace")


class Apply(Tool):
    """Create or change objects by server-side apply, in the order given."""

    reads_only: ClassVar[bool] = False

    manifest: str = Field(max_length=_MAX_MANIFEST, description="YAML or JSON.")
    namespace: Name = "default"
    dry_run: bool = False
    force: bool = Field(default=False, description="Take over fields that others manage.")

    async def run(self, caller: Caller) -> str:
        content = self.manifest.encode(errors="replace")
        documents = await asyncio.to_thread(
            yamltext.load_all, content, "The manifest", _MAX_VALUES
        )
        if not 0 < len(documents) <= _MAX_OBJECTS:
            raise BadInput(f"The manifest needs 1 to {_MAX_OBJECTS} objects.")
        done: list[str] = []
        try:
            for document in documents:
                done.append(await self._apply(caller, document))
        except HangarError as error:
            raise HangarError("\n".join([*done, str(error)])) from error
        return "\n".join(done)

    async def _apply(self, caller: Caller, document: Object) -> str:
        fields = [dig(document, path) for path in ("apiVersion", "kind", "metadata.name")]
        fields.append(dig(document, "metadata.namespace", self.namespace))
        if not all(isinstance(f, str) for f in fields) or not all(
            re.match(_NAME, f) for f in fields[1:]
        ):
            raise BadInput("Each object needs an apiVersion, a kind and a well-formed name.")
        kind = await _kind(caller, *fields[:2])
        path = target(
            kind.path(f"{fields[3]}/{fields[2]}" if kind.namespaced else fields[2]),
            fieldManager="hangar-mcp",
            fieldValidation="Strict",
            force=self.force and "true",
            dryRun=self.dry_run and "All",
        )
        body = (await asyncio.to_thread(yamltext.dump, document)).encode()
        applied = await caller.send(Request("PATCH", path, body, "application/apply-patch+yaml"))
        return f"{kind.name} {key_of(applied)} {'is valid' if self.dry_run else 'applied'}"


TOOLS: dict[str, type[Tool]] = {
    tool.__name__.lower(): tool for tool in (Get, List, Events, Logs, Apply)
}
