"""Cluster: any Kubernetes API."""

import os
import subprocess
from collections.abc import Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from hangar._binaries import catalog
from hangar._client import contexts, goals
from hangar._client.applying import Applier
from hangar._client.diagnosis import bundle, report
from hangar._client.diagnosis.examination import Examination
from hangar._client.session import FIELD_MANAGER, Session
from hangar._client.targets import Reference
from hangar._client.watching import Wait
from hangar._kube import kubeconfig as kubeconfigs
from hangar._kube import manifest_files
from hangar._kube.blocking import BlockingClient
from hangar._kube.manifest_files import Document
from hangar._kube.objects import Kind
from hangar._support.errors import BadInput, HangarError, NotFound, TimedOut

Manifest = str | os.PathLike[str] | Mapping[str, Any]


def documents_in(manifests: tuple[Manifest, ...]) -> list[Document]:
    documents: list[Document] = []
    for number, manifest in enumerate(manifests, 1):
        if isinstance(manifest, Mapping):
            documents += manifest_files.objects_in(f"manifest {number}", dict(manifest))
        elif isinstance(manifest, str) and ("\n" in manifest or not manifest):
            documents += manifest_files.parse(f"manifest {number}", manifest.encode())
        elif isinstance(manifest, str | os.PathLike):
            documents += manifest_files.read([os.fspath(manifest)])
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

    def __init__(self, kubeconfig: str | os.PathLike[str], *, timeout: float = 300) -> None:
        self._kubeconfig = path = Path(kubeconfig).absolute()
        self._context = contexts.current(path)
        session = Session(path, timeout, quiet=True, context=self._context)
        self._set_up(session, kubeconfigs.load(path, self._context))

    def _set_up(self, session: Session, access: kubeconfigs.Access) -> None:
        self._session = session
        self._namespace = access.namespace
        self._client = BlockingClient(access, FIELD_MANAGER)
        self._kinds: dict[str, Kind] = {}
        self._kubectl_version = catalog.KUBERNETES.default_version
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
        return os.environ | ours | self._more_env

    def apply(
        self, *manifests: Manifest, namespace: str | None = None, timeout: float | None = None
    ) -> list[dict[str, Any]]:
        """Apply files, directories, YAML text or dictionaries, in any order.

        CRDs are served by the time it returns. Returns the objects as the server has them.
        """
        session = self._session.renewed(timeout)
        applier = Applier(self._client, lambda: session.deadline, "the cluster")
        items = applier.identify(documents_in(manifests), namespace or self._namespace)
        applier.await_crds(applied := [applier.apply(item) for item in items])
        return applied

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

    def diagnose(self, out: str | os.PathLike[str] | None = None) -> str:
        """What `hangar diagnose` prints. With `out`, it writes the bundle there too."""

        with Examination() as examination:
            self._examine(examination)
            text = report.render(examination)
            if out is not None:
                bundle.write(examination, Path(out))
        return text

    def _examine(self, examination: Examination) -> None:
        examination.cluster(self._client, "the cluster", self._only_namespace)
