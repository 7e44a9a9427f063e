"""One look at a hub, its tenants or any cluster."""

import base64
import json
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from typing import NamedTuple

from hangar._api import names
from hangar._api.datastore import DataStore
from hangar._api.tenant import Tenant
from hangar._client import reach
from hangar._client.audit_log import AuditLog, changed_until
from hangar._client.diagnosis import logs
from hangar._client.diagnosis.causes import WORKLOADS, Chain, Link, Tracer
from hangar._client.diagnosis.logs import Log
from hangar._client.diagnosis.redaction import Redactor
from hangar._client.diagnosis.survey import Survey
from hangar._client.kinds import OURS
from hangar._client.session import FIELD_MANAGER, Session
from hangar._embedded import lifecycle
from hangar._features.audit.plan import rbac, summary
from hangar._features.audit.resource import records_requests
from hangar._features.encryption.resource import Encryption
from hangar._features.nodes.resource import NodeSet
from hangar._features.pool.resource import STARTING, WARM, pool_state
from hangar._kube import objects
from hangar._kube.blocking import BlockingClient, parsed
from hangar._kube.objects import Kind, Object, beside, dig, key_of, labels_of
from hangar._kube.verbs import ApiError, Request
from hangar._support.errors import BadInput, HangarError
from hangar._support.home import Home, system_workload

MAX_TENANTS = 10
"""That are looked into."""
MAX_PROBLEMS = 10
HUB = "hub"

_API_SERVICE = Kind("apiregistration.k8s.io/v1", "APIService", "apiservices", namespaced=False)
_JUDGED = (
    objects.NODE,
    objects.NAMESPACE,
    *WORKLOADS,
    objects.VOLUME_CLAIM,
    objects.CRD,
    _API_SERVICE,
)
_CONTEXT = (
    *(objects.SECRET, objects.EVENT, objects.CONFIG_MAP, objects.SERVICE, objects.ENDPOINT_SLICE),
    *(objects.SERVICE_ACCOUNT, objects.INGRESS, objects.VOLUME, objects.ADMISSION_WEBHOOK),
)
_SYSTEM = ("hub", "manager", "datastore", "gateway")


class Problem(NamedTuple):
    place: str
    chain: Chain
    log: Log | None = None


class Place(NamedTuple):
    name: str
    survey: Survey
    resources: dict[Kind, list[Object]]
    """As the redactor has taken them."""


class Examination(ExitStack):
    """It keeps tunnels to tenants open until it is left."""

    def __init__(self, seconds: float = 60, since: float = 0) -> None:
        """Requests from before `since` do not count."""
        super().__init__()
        self.redactor = Redactor()
        self.problems: list[Problem] = []
        self.denials: list[str] = []
        self.earlier_denials: list[str] = []
        self.hot_loops: list[str] = []
        self.places: list[Place] = []
        self.log_directories: list[str] = []
        self.home: Home | None = None
        self._gaps: list[str] = []
        self._logs: dict[str, AuditLog] = {}
        self._namespace, self._since = "", since
        self._deadline = time.monotonic() + seconds

    @property
    def gaps(self) -> list[str]:
        return self._gaps + [f"In {p.name}: {gap}" for p in self.places for gap in p.survey.gaps]

    def cluster(self, client: BlockingClient, name: str, namespace: str = "") -> None:
        """With a namespace, of the others only the nodes count."""
        if _lacks_its_data(client):
            link = Link("Its", "API server", "It cannot read its datastore. See that one's log.")
            self.problems.append(Problem(name, [link]))
            return
        survey = Survey(client, self._deadline, namespace)
        survey.all(objects.SECRET, namespace)  # First, in case time runs out.
        judged = [*_JUDGED, *survey.custom_kinds()]
        found = {
            kind: survey.all(kind, namespace if kind.namespaced else "")
            for kind in (*judged, *_CONTEXT)
            if kind.namespaced or not namespace or kind == objects.NODE
        }
        self._add(name, survey, found, [r for kind in judged for r in found.get(kind, [])])

    def tenant(self, log: AuditLog, namespace: str = "") -> None:
        """The tenant of that log, and inside it only the namespace, if there is one."""
        self._logs[log.key], self._namespace = log, namespace
        self.hub(log.session, [log.key])

    def hub(self, session: Session, keys: Sequence[str] = ()) -> None:
        """Only these tenants, or everything."""
        if not session.external_hub:
            session.hub_kubeconfig  # noqa: B018 - It refuses a directory that is no home.
            self._look_at_home(session.home, keys)
        try:
            if _lacks_its_data(session.hub):
                raise HangarError("Its etcd does not answer. See `hangar logs --system hub`.")
        except HangarError as error:
            self.problems = [f for f in self.problems if not f.chain[-1].in_progress]
            if not self.problems:
                log = self.home and logs.of_system(self.home, HUB, "kube-apiserver")
                self.problems.append(Problem(HUB, [Link("The", "hub", str(error))], log))
            self._gaps.append("The hub does not answer, so no resources or events were read.")
            return
        # It answers some time before it calls itself ready.
        self.problems = [
            f
            for f in self.problems
            if f.chain[-1][:2] != ("Hangar's", HUB) or not f.chain[-1].in_progress
        ]
        self._look_into(session, self._look_at_hub(session, keys), keys)

    def _look_into(self, session: Session, tenants: list[Tenant], keys: Sequence[str]) -> None:
        for tenant in tenants if keys else ():
            if not tenant.serves:
                self._gaps.append(f"Tenant {tenant.key} does not run, so nothing in it was read.")
        serving = [
            t for t in tenants if t.serves and (keys or pool_state(t) not in (STARTING, WARM))
        ]
        if len(serving) > MAX_TENANTS:
            self._gaps.append(f"Only {MAX_TENANTS} tenants were looked into. Name one.")
        for tenant in serving[:MAX_TENANTS]:
            name = f"tenant {tenant.key}"
            try:
                access = self.enter_context(reach.access(session, tenant))
                client = BlockingClient(access, FIELD_MANAGER)
                self.cluster(client, name, self._namespace)
                if records_requests(tenant):
                    self._read(self._logs.get(tenant.key) or AuditLog(session, tenant.key), client)
            except HangarError as error:
                self._gaps.append(f"Could not look into {name}: {error}")

    def _read(self, log: AuditLog, client: BlockingClient) -> None:
        requests = [
            one for one in log.read() if one.time >= self._since and not one.is_control_planes
        ]
        recent = [request for request in requests if request.time >= log.since]
        self.denials += rbac.denials(recent)
        # An operator that was denied at its start may not have tried again.
        self.earlier_denials += rbac.denials(one for one in requests if one.time < log.since)
        self.hot_loops += summary.hot_loops(recent, changed_until(client))

    def _look_at_home(self, home: Home, keys: Sequence[str]) -> None:
        self.home = home
        self._learn_from_workloads(home)
        states = lifecycle.summary(home, None)
        own = [names.tenant_workload(key) for key in keys]
        self.log_directories = [
            path.name
            for path in sorted(home.logs.glob("*"), key=lambda p: not p.name.startswith("system."))
            if not (keys and path.name.startswith("tenant.")) or path.name in own
        ]
        if not states:
            text = "It is not running. Start it with `hangar up`."
            log = logs.of_file(home.supervisor_log)
            self.problems.append(Problem(HUB, [Link("The", "hub", text)], log))
        for name in _SYSTEM if states else ():
            if not (state := states.get(system_workload(name), {})).get("rolledOut"):
                failure = state.get("failure") or ""
                text = f"It keeps exiting: {failure}" if failure else "It is not ready."
                link = Link("Hangar's", name, text, in_progress=not failure)
                self.problems.append(Problem(HUB, [link], logs.of_system(home, name, failure)))

    def _learn_from_workloads(self, home: Home) -> None:
        """Their records have the credentials that they were given, also with the hub down."""
        for path in home.workloads.glob("*/record.json"):
            with suppress(OSError, ValueError):
                template = dig(json.loads(path.read_bytes()), "workload.template", {})
                for file in template.get("files", []):
                    content = base64.b64decode(file["content"])
                    self.redactor.learn(content, whole=b"\n" not in content.strip())
                self.redactor.take({"metadata": {"name": ""}} | template)

    def _look_at_hub(self, session: Session, keys: Sequence[str]) -> list[Tenant]:
        namespace = keys[0].partition("/")[0] if keys else session.hub_access.namespace
        survey = Survey(session.hub, self._deadline, namespace)
        found = {kind: survey.all(kind) for kind in OURS}
        if unknown := [key for key in keys if survey.get(Tenant.KIND, key) == {}]:
            raise BadInput(
                f"There is no tenant {names.short(unknown[0])}. `hangar list` shows them all."
            )
        judged = [r for kind in OURS for r in found[kind] if not keys or _concerns(r, keys)]
        if keys:
            found[Tenant.KIND] = [t for t in found[Tenant.KIND] if key_of(t) in keys]
        if session.external_hub:
            managers = [p for p in survey.all(objects.POD) if _is_managers(p)]
            found[objects.POD] = managers + [
                p for p in survey.all(objects.POD) if _is_hosted(p, keys)
            ]
            judged[:0] = managers
        uids = {r["metadata"]["uid"] for listed in found.values() for r in listed}
        events = survey.all(objects.EVENT)
        found[objects.EVENT] = [e for e in events if dig(e, "involvedObject.uid") in uids]
        # The rest of a cluster's are none of our business, and their values not in our logs.
        spaces = {dig(r, "metadata.namespace") for listed in found.values() for r in listed}
        found[objects.SECRET] = [
            secret
            for space in sorted(filter(None, spaces | _namespaces_in(found[DataStore.KIND])))
            for secret in survey.all(objects.SECRET, space)
        ]
        self._add(HUB, survey, found, judged)
        return [parsed(Tenant, tenant) for tenant in found[Tenant.KIND]]

    def _add(
        self, name: str, survey: Survey, found: dict[Kind, list[Object]], judged: list[Object]
    ) -> None:
        taken = {kind: list(map(self.redactor.take, listed)) for kind, listed in found.items()}
        self.places.append(Place(name, survey, taken))
        for number, chain in enumerate(Tracer(survey).root_causes(judged)):
            for link in chain:
                self.redactor.spare(link.key.rpartition("/")[2])
            last = next(link for link in reversed(chain) if link.resource)
            home = self.home if name == HUB else None
            log = logs.of_link(survey, home, last) if number < MAX_PROBLEMS else None
            self.problems.append(Problem(name, chain, log))

    def warnings(self) -> Iterator[tuple[str, Object]]:
        for place in self.places:
            for event in place.resources.get(objects.EVENT, []):
                if event.get("type") == "Warning":
                    yield place.name, event


def _lacks_its_data(client: BlockingClient) -> bool:
    """Then each request would take its full time to fail."""
    try:
        client.send(Request("GET", "/readyz/etcd"))
    except ApiError as error:
        return error.code == 500
    return False


def _concerns(resource: Object, keys: Sequence[str]) -> bool:
    if resource["kind"] in (Tenant.KIND.name, NodeSet.KIND.name, Encryption.KIND.name):
        return key_of(resource) in keys
    return f"{dig(resource, 'metadata.namespace')}/{dig(resource, 'spec.tenant')}" in keys


def _is_managers(pod: Object) -> bool:
    return labels_of(pod).get("app.kubernetes.io/name") == "hangar"


def _is_hosted(pod: Object, keys: Sequence[str]) -> bool:
    labels = labels_of(pod)
    if tenant := labels.get(names.NAME_LABEL):
        return not keys or beside(pod, tenant) in keys
    return names.ETCD_CLUSTER_LABEL in labels


def _namespaces_in(value: object) -> set[str]:
    """Of the Secrets that it refers to."""
    if isinstance(value, dict):
        own = {dig(value, "secretReference.namespace")} - {None}
        return own | _namespaces_in(list(value.values()))
    return set().union(*map(_namespaces_in, value)) if isinstance(value, list) else set()
