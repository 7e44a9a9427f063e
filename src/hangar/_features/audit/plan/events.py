"""The lines of an audit log as requests."""

import re
from datetime import datetime
from typing import NamedTuple
from urllib.parse import parse_qs

import msgspec
from msgspec import field

from hangar._kube.attributes import WRITES, Attributes
from hangar._kube.model import Model

LINE_START = '{"kind":"Event","apiVersion":"audit.k8s.io/'

ESCALATE = "escalate"

_LACKS_CREATE = r' is forbidden: (User ".*" cannot create resource |$)'
_METHODS = {"create": "POST", "update": "PUT", "deletecollection": "DELETE"}
_CONTROL_PLANE_USERS = ("system:kube-", "system:node:", "system:konnectivity", "kubehangar.io:")
_CONTROL_PLANE_PROGRAMS = ("kube-controller-manager", "kube-proxy", "coredns", "kubeadm")
_NOT_STORED = ("authentication.k8s.io", "authorization.k8s.io")
_STORED_PARTS = ("", "status", "scale", "binding", "eviction", "finalize", "resize", "approval")


class _User(Model):
    username: str = ""


class _Object(Model):
    name: str = ""
    resource_version: str = ""


class _Status(Model):
    code: int = 0
    message: str = ""


class _Event(Model):
    audit_id: str = field(name="auditID")
    request_uri: str = field(name="requestURI")
    stage: str
    verb: str
    request_received_timestamp: datetime
    stage_timestamp: datetime
    user: _User
    impersonated_user: _User | None = None
    user_agent: str = ""
    object_ref: _Object = field(default_factory=_Object)
    response_status: _Status = field(default_factory=_Status)
    annotations: dict[str, str] = {}


_DECODER = msgspec.json.Decoder(_Event)


class Request(NamedTuple):
    """One request that an API server has answered."""

    time: float
    user: str
    program: str
    """The beginning of its user agent."""
    verb: str
    group: str
    version: str
    resource: str
    namespace: str
    name: str
    status: int
    seconds: float
    """For a watch, until it was established."""
    denied: str = ""
    """The verb that authorization has refused."""
    deprecated: bool = False
    removed_in: str = ""
    resource_version: str = ""
    """The one that an update has sent."""
    is_dry_run: bool = False
    is_streaming_list: bool = False

    @property
    def attributes(self) -> Attributes:
        return Attributes(*self[3:9])

    @property
    def client(self) -> str:
        return f"{self.user} ({self.program})" if self.program else self.user

    @property
    def is_control_planes(self) -> bool:
        is_known = self.user.startswith(_CONTROL_PLANE_USERS)
        return is_known or self.program in _CONTROL_PLANE_PROGRAMS

    @property
    def starts_a_controller(self) -> bool:
        return (self.user, self.resource) == (
            "system:kube-controller-manager",
            "serviceaccounts/token",
        )

    @property
    def is_write(self) -> bool:
        """Whether it tries to store anything but a heartbeat."""
        is_stored = self.group not in _NOT_STORED and self.resource not in ("", "leases")
        is_stored &= self.resource.partition("/")[2] in _STORED_PARTS
        return self.verb in WRITES and is_stored and not self.is_dry_run


def _denied(event: _Event, asked: Attributes) -> str:
    if event.annotations.get("authorization.k8s.io/decision") == "forbid":
        return asked.verb
    # These are decided later on, and only the message tells.
    message = event.response_status.message * (event.response_status.code == 403)
    if asked.verb in ("patch", "update") and re.search(_LACKS_CREATE, message):
        return "create"
    return ESCALATE * ("is attempting to grant RBAC permissions not currently held" in message)


class Parser:
    def __init__(self) -> None:
        self._open: set[str] = set()

    def parse(self, line: bytes) -> Request | None:
        """Nothing for the end of a watch, or for a line that a crash has cut short."""
        try:
            event = _DECODER.decode(line)
        except (msgspec.MsgspecError, UnicodeDecodeError):
            return None
        if event.stage == "ResponseStarted":
            self._open.add(event.audit_id)
        elif event.audit_id in self._open:
            self._open.remove(event.audit_id)
            return None
        asked = Attributes.of(_METHODS.get(event.verb, event.verb.upper()), event.request_uri)
        query, began = (
            parse_qs(event.request_uri.partition("?")[2]),
            event.request_received_timestamp,
        )
        return Request(
            began.timestamp(),
            (event.impersonated_user or event.user).username,
            event.user_agent.partition("/")[0][:60],
            *asked._replace(name=asked.name or event.object_ref.name),
            status=event.response_status.code,
            seconds=(event.stage_timestamp - began).total_seconds(),
            denied=_denied(event, asked),
            deprecated="k8s.io/deprecated" in event.annotations,
            removed_in=event.annotations.get("k8s.io/removed-release", ""),
            resource_version=event.object_ref.resource_version,
            is_dry_run="dryRun" in query,
            is_streaming_list=query.get("sendInitialEvents") == ["true"],
        )
