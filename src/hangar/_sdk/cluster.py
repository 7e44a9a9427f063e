"""Cluster: any Kubernetes API."""

import os
import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from functools import cached_property
from pathlib import Path
from typing import Any, Self
from urllib.parse import urlsplit

from hangar._api import names
from hangar._binaries import defaults
from hangar._client import audit_log, contexts, goals, service_accounts, simulation, webhooks
from hangar._client.applying import Applier
from hangar._client.audit_log import AuditLog
from hangar._client.diagnosis import bundle, report
from hangar._client.diagnosis.examination import Examination
from hangar._client.faults import plan as faults
from hangar._client.manifests import read as read_manifests
from hangar._client.session import FIELD_MANAGER, Session
from hangar._client.targets import Reference
from hangar._client.watching import Wait
from hangar._client.webhooks import Webhooks
from hangar._features.audit.plan import summary
from hangar._features.audit.plan.events import Request
from hangar._features.audit.plan.rbac import Review
from hangar._kube import kubeconfig as kubeconfigs
from hangar._kube import manifest_files
from hangar._kube.blocking import BlockingClient
from hangar._kube.manifest_files import Document
from hangar._kube.objects import Kind
from hangar._support import yamltext
from hangar._support.address import LOOPBACK
from hangar._support.errors import BadInput, HangarError, NotFound, TimedOut
from hangar._support.files import write_private

ADMIN_VARIABLE = "HANGAR_ADMIN_KUBECONFIG"

Manifest = str | os.PathLike[str] | Mapping[str, Any]


def documents_in(session: Session, manifests: Sequence[Manifest]) -> list[Document]:
    documents: list[Document] = []
    for number, manifest in enumerate(manifests, 1):
        if isinstance(manifest, Mapping):
            documents += manifest_files.objects_in(f"manifest {number}", dict(manifest))
        elif isinstance(manifest, str) and ("\n" in manifest or not manifest):
            documents += manifest_files.parse(f"manifest {number}", manifest.encode())
        elif isinstance(manifest, str | os.PathLike):
            documents += read_manifests(session, [os.fspath(manifest)])
        else:
            raise BadInput(
                f"Manifest {number} is a {type(manifest).__name__}. Give a path, YAML or a dict."
            )
    return documents


class Cluster:
    """A Kubernetes API, by the context of a kubeconfig that is current when it is made.

    Objects are plain dictionaries, and are named as for kubectl: `deployment/web`. Where a method
    takes a `namespace`, the default is the context's. Timeouts are in seconds.
    """

    _is_hub = False
    _only_namespace = ""
    _context = ""
    _log: AuditLog | None = None
    _webhooks: Webhooks | None = None

    def __init__(self, kubeconfig: str | os.PathLike[str], *, timeout: float = 300) -> None:
        self._kubeconfig = path = Path(kubeconfig).absolute()
        self._context = contexts.current(path)
        session = Session(path, timeout, quiet=True, context=self._context)
        self._set_up(session, kubeconfigs.load(path, self._context))

    def _set_up(self, session: Session, access: kubeconfigs.Access) -> None:
        self._session, self._access = session, access
        self._namespace = access.namespace
        self._client = BlockingClient(access, FIELD_MANAGER)
        self._kinds: dict[str, Kind] = {}
        self._kubectl_version = defaults.kubernetes(session.cache)
        self._more_env: dict[str, str] = {}

    def __repr__(self) -> str:
        return f"<{type(self).__name__} at {self._client.server}>"

    @property
    def kubeconfig(self) -> Path:
        """A file for kubectl or any client library."""
        return self._kubeconfig

    @property
    def namespace(self) -> str:
        return self._namespace

    @property
    def env(self) -> dict[str, str]:
        """The environment for a program that is to use this cluster."""
        ours = {"KUBECONFIG": str(self.kubeconfig), "USE_EXISTING_CLUSTER": "true"}
        return os.environ | ours | self._more_env | (self._webhooks.env if self._webhooks else {})

    def apply(
        self, *manifests: Manifest, namespace: str | None = None, timeout: float | None = None
    ) -> list[dict[str, Any]]:
        """Apply files, directories, YAML text or dictionaries, in any order.

        CRDs are served by the time it returns. Returns the objects as the server has them.
        """
        session = self._session.renewed(timeout)
        return self._apply(session, documents_in(session, manifests), namespace)

    def _apply(
        self,
        session: Session,
        documents: Sequence[Document],
        namespace: str | None,
        *,
        is_set_up: bool = False,
    ) -> list[dict[str, Any]]:
        applier = Applier(self._client, lambda: session.deadline, "the cluster")
        if served := self._webhooks:
            documents = [webhooks.wired(document, served) for document in documents]
        if is_set_up:
            applier.make_namespaces(documents, namespace or self._namespace)
        # Those of an earlier run, or of a clone's source, lead to a port that nobody serves.
        for item in applier.identify(documents) if is_set_up and served else ():
            if item.kind.name in webhooks.ADMISSION:
                self._client.delete(item.kind, item.key)
        return applier.apply_all(documents, namespace or self._namespace)

    def _kind(self, reference: Reference) -> Kind:
        if not (kind := self._kinds.get(reference.type) or reference.kind_in(self._client)):
            raise BadInput(f"The cluster has no type {reference.type}. Check the spelling.")
        return self._kinds.setdefault(reference.type, kind)

    def get(self, name: str, *, namespace: str | None = None) -> dict[str, Any]:
        """One object, such as `configmap/settings`. Raises NotFound if there is none."""
        reference = Reference.parse(name, namespace or self._namespace)
        kind = self._kind(reference)
        if not (found := self._client.get(kind, key := reference.key(kind))):
            raise NotFound(f"There is no {kind.name} {key}. If it is to come, use wait().")
        return found

    def find(
        self, type: str, *, selector: str = "", namespace: str | None = None
    ) -> list[dict[str, Any]]:
        """The objects of a type, such as `pods`, or those of them with certain labels."""
        reference = Reference.parse(type, namespace or self._namespace, selector or "all")
        kind = self._kind(reference)
        return list(
            self._client.items(kind, reference.namespace * kind.namespaced, labelSelector=selector)
        )

    def remove(self, name: str, *, namespace: str | None = None) -> None:
        """Have one object deleted, if it exists. It does not wait."""
        reference = Reference.parse(name, namespace or self._namespace)
        kind = self._kind(reference)
        self._client.delete(kind, reference.key(kind), propagationPolicy="Background")

    def wait(
        self,
        name: str,
        until: str = "ready",
        *,
        selector: str = "",
        namespace: str | None = None,
        timeout: float | None = None,
    ) -> dict[str, Any]:
        """As `hangar wait`, with `until` for its `--for`.

        Returns the object, or with a selector the first. After a deletion it is empty.
        """
        reference = Reference.parse(name, namespace or self._namespace, selector)
        wait = Wait(
            self._session.renewed(timeout),
            lambda: nullcontext(self._client),
            goals.parse(until),
            in_hub=self._is_hub,
        )
        return next(iter(wait.run([reference], lambda _: None)), {})

    def kubectl(
        self, *arguments: str | os.PathLike[str], input: str = "", timeout: float | None = None
    ) -> str:
        """Run kubectl and return its output. Raises HangarError, with its errors, if it fails."""
        session, tool = self._session.renewed(timeout), ("kubectl", self._kubectl_version)
        session.fetch([tool])
        try:
            done = subprocess.run(
                [session.cache.path(*tool), *self._aim(), *map(str, arguments)],
                env=self.env,
                input=input,
                capture_output=True,
                text=True,
                errors="replace",
                timeout=session.timeout,
            )
        except subprocess.TimeoutExpired:
            # Not chained, as that would show the arguments, which may hold a secret.
            raise TimedOut(f"kubectl has not ended after {session.timeout:g} s.") from None
        if done.returncode:
            raise HangarError(
                f"kubectl exits with status {done.returncode}: {done.stderr.strip()}"
            )
        return done.stdout

    def _aim(self) -> list[str]:
        """As flags: without its file kubectl would try localhost, and the context may change."""
        return [
            f"--kubeconfig={self.kubeconfig}",
            *[f"--context={self._context}"] * bool(self._context),
        ]

    def requests(self, *, client: str = "", verb: str = "", resource: str = "") -> list[Request]:
        """What clients have asked for, from the oldest. Under pytest, only in this test."""
        return [
            one
            for one in self._audit_log.read_recent()
            if not one.is_control_planes and client in one.client and verb in ("", one.verb)
            if not resource or one.attributes.is_for(resource)
        ]

    def hot_loops(self) -> list[str]:
        """A sentence for each object that one client writes again and again."""
        return summary.hot_loops(self.requests(), audit_log.changed_until(self._admin._client))

    def rbac(self, service_account: str, *, since: float = 0) -> Review:
        """As `hangar rbac`, for `namespace/name`."""
        key = names.service_account_key(service_account)
        return service_accounts.review(self._admin._client, self._audit_log, key, since)

    def settle(self, quiet: float = 0.5, *, timeout: float = 10) -> None:
        """Wait until nothing was written for `quiet` seconds. TimedOut names who keeps writing."""
        if not (isinstance(quiet, int | float) and 0 < quiet <= faults.MAX_SECONDS):
            raise BadInput(f"quiet is {quiet!r}. Give a number of seconds above 0.")
        self._audit_log.settle(quiet, self._session.renewed(timeout).timeout)

    @property
    def _audit_log(self) -> AuditLog:
        if not self._log:
            raise BadInput(
                "Only a tenant records requests. Get the cluster from a Hub or a fixture."
            )
        return self._log

    @property
    def _admin(self) -> "Cluster":
        return self

    def fail(self, name: str, *, namespace: str | None = None, evict: bool = True) -> list[str]:
        """As `hangar simulate fail`, for `node/NAME`, `zone/NAME` or `pod/NAME`."""
        target = Reference.parse(name, namespace or self._namespace)
        return simulation.fail(self._admin._client, target, evict=evict)

    def recover(self, name: str) -> list[str]:
        """As `hangar simulate recover`. Like `fail`, it returns the names of the nodes."""
        return simulation.recover(self._admin._client, Reference.parse(name, ""))

    def webhooks(self, port: int = 0) -> Webhooks:
        """From now on, the webhooks that `apply` meets lead to that port of this machine."""
        if not self._webhooks or port not in (0, self._webhooks.port):
            host = urlsplit(self._access.server).hostname
            if host not in (LOOPBACK, "localhost") or (
                self._log and self._log.session.external_hub
            ):
                raise BadInput(
                    "Only an API server on this machine can call webhooks here. "
                    "Use the embedded hub."
                )
            self._webhooks = Webhooks.create(self._new_directory(), port)
        return self._webhooks

    def client(self, service_account: str | None = None, *, chaos: int | None = None) -> "Client":
        """A kubeconfig of its own for the program under test. `chaos` is a seed."""
        if not isinstance(chaos, int | None):
            raise BadInput(f"chaos is {chaos!r}. Give a whole number as the seed.")
        access = self._access
        if service_account is not None:
            key = names.service_account_key(service_account)
            access = service_accounts.access_as(self._admin._client, self._admin._access, key)
        return Client(self, access, faults.chaos(chaos))

    @contextmanager
    def faults(self, **fault: Any) -> Iterator["Client"]:
        """A new client that meets this fault until the block ends. No other client does."""
        with self.client() as client, client.faults(**fault):
            yield client

    @cached_property
    def _scratch(self) -> tempfile.TemporaryDirectory[str]:
        return tempfile.TemporaryDirectory(prefix="hangar-")

    def _new_directory(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self._scratch.name))

    def diagnose(self, out: str | os.PathLike[str] | None = None) -> str:
        """What `hangar diagnose` prints. With `out`, it writes the bundle there too."""

        with Examination() as examination:
            self._examine(examination)
            text = report.render(examination)
            if out is not None:
                bundle.write(examination, Path(out))
        return text

    def _examine(self, examination: Examination) -> None:
        if self._log:
            examination.tenant(self._log, self._only_namespace)
        else:
            examination.cluster(self._client, "the cluster", self._only_namespace)


class Client(Cluster):
    """A cluster as one client sees it: through a proxy in this process, which injects faults."""

    def __init__(
        self, cluster: Cluster, access: kubeconfigs.Access, mix: Sequence[faults.Fault]
    ) -> None:
        from hangar._client.faults.proxy import FaultProxy  # It is slow to import.

        self._cluster, directory = cluster, cluster._new_directory()
        self._last_fault = directory / "last-fault"
        self._proxy = FaultProxy(access, self._last_fault)
        if cluster._log:
            cluster._log.last_faults.append(self._last_fault)
        for fault in mix:
            self._proxy.add(fault)
        self._set_up(cluster._session, self._proxy.access)
        self._log, self._kubectl_version = cluster._log, cluster._kubectl_version
        config = contexts.client_config(self._proxy.access)
        self._kubeconfig = directory / "kubeconfig"
        write_private(self._kubeconfig, yamltext.dump(config).encode())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Its kubeconfig stops working."""
        self._proxy.close()
        self._last_fault.unlink(missing_ok=True)

    @property
    def env(self) -> dict[str, str]:
        own = {"KUBECONFIG": str(self.kubeconfig), ADMIN_VARIABLE: str(self._admin.kubeconfig)}
        return self._cluster.env | own

    @property
    def injected(self) -> list[str]:
        """A line for each fault that it has met."""
        return list(self._proxy.injected)

    @contextmanager
    def faults(self, **fault: Any) -> Iterator[Self]:
        """This client meets the fault until the block ends, also in the watches that are open."""
        self._proxy.add(planned := faults.Fault.of(fault))
        try:
            yield self
        finally:
            self._proxy.remove(planned)
        if not planned.injected and planned.probability == 1:
            raise HangarError(
                f"No request has met the fault {planned}. Check its verb and resource, and that "
                "your program uses the kubeconfig of this client."
            )

    @property
    def _admin(self) -> Cluster:
        return self._cluster._admin

    def _new_directory(self) -> Path:
        return self._cluster._new_directory()

    def _examine(self, examination: Examination) -> None:
        self._cluster._examine(examination)
