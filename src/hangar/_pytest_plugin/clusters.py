"""The clusters of one pytest process."""

import os
import re
import shlex
import time
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import pytest

from hangar._api import names
from hangar._api import tenant as api
from hangar._binaries import catalog
from hangar._client import contexts, output, service_accounts, simulation
from hangar._client.audit_log import AuditLog
from hangar._client.blueprint import Blueprint
from hangar._client.faults import plan as faults
from hangar._client.session import Session
from hangar._client.temporary import closing, tenants
from hangar._client.temporary.workspace import Workspace
from hangar._features.audit.plan import rbac
from hangar._features.pool.resource import TEMPORARY_LABEL, Pool
from hangar._features.simulated_nodes.resource import SIMULATED_ANNOTATIONS
from hangar._kube import kubeconfig
from hangar._kube.manifest_files import Document
from hangar._kube.objects import NAMESPACE, Object, annotations_of
from hangar._pytest_plugin import namespaces
from hangar._pytest_plugin.baseline import Baseline
from hangar._sdk.cluster import ADMIN_VARIABLE, Client, Cluster, documents_in
from hangar._sdk.hub import Hub, settings
from hangar._sdk.tenant import Tenant
from hangar._supervisor.marker import OWNER_VARIABLE
from hangar._support.digest import digest
from hangar._support.errors import BadInput, HangarError
from hangar._support.home import Home

_SECONDS = 300
_SETTINGS = ("kubernetes_version", "nodes", "controllers", *SIMULATED_ANNOTATIONS)
_IS_USERS_SLIP = "is_users_slip"
_FRESH = {"hangar_fresh_cluster", "hangar_factory"}


@contextmanager
def _plainly() -> Iterator[None]:
    """Our traceback would bury the cause."""
    try:
        yield
    except HangarError as error:
        failure = pytest.fail.Exception(f"Hangar: {output.plain(str(error))}", pytrace=False)
        failure.__dict__[_IS_USERS_SLIP] = isinstance(error, BadInput)
        raise failure from None


class Clusters(ExitStack):
    def __init__(self, session: pytest.Session, directory: str, owner: int) -> None:
        super().__init__()
        self.workspace = Workspace(Path(directory)).open(owner)
        config = session.config
        self._options = config.option
        self._start = config.invocation_params.dir
        self._defaults = {name: config.getoption(f"hangar_{name}") for name in _SETTINGS}
        given = [self._start / path for path in self._options.hangar_apply or []]
        self._manifests = [*config.getini("hangar_apply"), *given]
        self._service_account = (
            self._options.hangar_service_account or config.getini("hangar_service_account") or None
        )
        self._finalizer_seconds = config.getini("hangar_finalizer_timeout")
        self._webhook_port = self._options.hangar_webhooks
        if self._webhook_port is None and config.getini("hangar_webhooks"):
            self._webhook_port = 0
        self._test_began, self._faults_before = time.time(), 0
        self._workers = getattr(config, "workerinput", {}).get("workercount", 1)
        self._fresh_tests = sum(
            bool(_FRESH.intersection(getattr(item, "fixturenames", ())))
            and not item.get_closest_marker("hangar")
            for item in session.items
        )
        self._has_clean_tests = any(
            "hangar_clean_cluster" in getattr(item, "fixturenames", ()) for item in session.items
        )
        self._baseline: Baseline | None = None

    def _session(self, home: Home | None = None) -> Session:
        external, context = map(os.environ.get, ("HANGAR_HUB", "HANGAR_HUB_CONTEXT"))
        path = self._start / external if external else None
        return Session(path, _SECONDS, quiet=True, home=home, context=context)

    @cached_property
    def hub(self) -> Hub:
        external = os.environ.get("HANGAR_HUB")
        is_users = external or self._options.hangar_name or self._options.hangar_pool
        session = self._session(None if is_users else self.workspace.home)
        with _plainly(), self.workspace.exclusively("hub"):
            hub = Hub._in(session, self.workspace)
        hub._is_lent = True
        return hub

    def _existing(self) -> Path | None:
        """As for envtest, USE_EXISTING_CLUSTER stands for the usual kubeconfig."""
        if given := self._options.hangar_kubeconfig:
            return Path(self._start, given).expanduser()
        asked = os.environ.get("USE_EXISTING_CLUSTER", "").lower() == "true"
        return contexts.target() if asked and not self._options.hangar_name else None

    def _copy_of(self, path: Path) -> Cluster:
        """So that a context switch does not move the rest of the tests."""
        if contexts.current(path) == contexts.CLIENT_CONTEXT and ADMIN_VARIABLE in os.environ:
            path = Path(os.environ[ADMIN_VARIABLE])
        found = Cluster(self.workspace.kubeconfig_once("existing", contexts.extract(path)))
        key = (name := os.environ.get("HANGAR_TENANT")) and names.tenant_key(name)
        if key and found._context == contexts.context_name(key):  # Under `hangar run`.
            found._log = AuditLog(self._session(), key)
        return found

    @cached_property
    def _documents(self) -> list[Document]:
        return documents_in(self._session(), self._manifests)

    def _prepare(self, cluster: Cluster) -> None:
        if self._webhook_port is not None:
            cluster.webhooks(self._webhook_port)
        namespace = (
            self._service_account
            and names.service_account_key(self._service_account).partition("/")[0]
        )
        cluster._apply(cluster._session.renewed(), self._documents, namespace, is_set_up=True)

    @cached_property
    def client(self) -> Client:
        shared, path = self.shared, self._existing()
        with _plainly():
            account, seed = self._service_account, self._options.hangar_chaos
            if not (path and contexts.current(path) == contexts.CLIENT_CONTEXT):
                return self.enter_context(shared.client(account, chaos=seed))
            access = kubeconfig.load(path)  # With the rights and faults of `hangar run`.
            if account and service_accounts.VARIABLE not in os.environ:
                key = names.service_account_key(account)
                access = access._replace(
                    namespace=key.partition("/")[0],
                    impersonation=(("Impersonate-User", rbac.user_of(key)),),
                )
            return self.enter_context(Client(shared, access, faults.chaos(seed)))

    def begin_test(self) -> None:
        made, self._test_began = vars(self), time.time()
        if "shared" in made and self.shared._log:
            self.shared._log.since = self._test_began
        self._faults_before = len(self.client.injected) if "client" in made else 0

    @cached_property
    def shared(self) -> Cluster:
        options = self._options
        with _plainly():
            if path := self._existing():
                found = self._copy_of(path)
            elif name := options.hangar_name:
                key, running = names.tenant_key(name), options.hangar_keep_running
                session = self.hub._session
                with self.workspace.exclusively("named"):
                    if fresh := options.hangar_fresh and self.workspace.is_first("named"):
                        closing.check_unused(session, key)
                    tenants.borrow(session, self.workspace, key, self, keep_running=running)
                    is_new = fresh or not session.hub.get(api.Tenant.KIND, key)
                    records = bool(is_new or self._service_account) or None
                    found = self.hub.create(
                        name, fresh=fresh, record_requests=records, **self._defaults
                    )
            elif options.hangar_pool:
                found = self.hub.claim(options.hangar_pool)
            else:
                found = self.hub.create(**self._defaults)
            if found._log:
                found._log.since = self._test_began
            self._prepare(found)
        is_own = isinstance(found, Tenant) and not (options.hangar_name and self._workers > 1)
        if isinstance(found, Tenant) and is_own and self._has_clean_tests:
            self._baseline = Baseline(found)
            self.callback(self._baseline.close)
        return found

    def before_wider_fixture(self) -> None:
        """What it adds or removes is to stay, and what tests have left is not."""
        if self._baseline:
            with _plainly():
                self._baseline.restore()
            self._baseline.is_outdated = True

    def before_test(self, *, clean: bool) -> None:
        """After the wider fixtures, and before the test's own."""
        with _plainly():
            if clean and not self._baseline:
                raise BadInput(
                    "hangar_clean_cluster needs a tenant to itself. Leave out "
                    "--hangar-kubeconfig and USE_EXISTING_CLUSTER, and with xdist --hangar-name."
                )
            if self._baseline:
                self._baseline.take()
                if clean:
                    self._baseline.restore()
                self._baseline.is_dirty = True

    def namespace(self, test: str) -> Cluster:
        shared, words = self.shared, re.findall("[a-z0-9]+", test.lower())
        name = f"{'-'.join(words)[:50].rstrip('-') or 'test'}-{os.urandom(4).hex()}"
        with _plainly():
            labels = {}
            if self._existing() or self._options.hangar_name:
                place = Session(shared.kubeconfig, _SECONDS, quiet=True)
                labels = self.workspace.labels_for(place, NAMESPACE, "")
            shared.apply(NAMESPACE.new(name, {"labels": labels}))
            config = contexts.extract(shared.kubeconfig, namespace=name)
            scoped = Cluster(self.workspace.kubeconfig(name, config))
            scoped._only_namespace, scoped._kubectl_version = name, shared._kubectl_version
            scoped._log, scoped._webhooks = shared._log, shared._webhooks
            scoped._more_env = {OWNER_VARIABLE: self.workspace.token}
            scoped.wait("serviceaccount/default", "create", timeout=60)
        return scoped

    def fresh(self, **asked: Any) -> Tenant:
        with _plainly():
            if unknown := asked.keys() - _SETTINGS:
                raise BadInput(f"There is no setting {min(unknown)}. Use {', '.join(_SETTINGS)}.")
            chosen, users = self._defaults | asked, self._options.hangar_pool
            if chosen == self._defaults and not users and (pool := self._pool):
                tenant = self.hub.claim(pool)
                if self._webhook_port is not None:  # Each has a port of its own.
                    self._prepare(tenant)
                return tenant
            is_usual = chosen == self._defaults and users
            tenant = self.hub.claim(users) if is_usual else self.hub.create(**chosen)
            self._prepare(tenant)
            return tenant

    @cached_property
    def _pool(self) -> str | None:
        """Ours, unless there is nothing to gain. Its tenants have the manifests."""
        size = self._options.hangar_warm
        if size is None:
            size = min(self._workers + 1, self._fresh_tests - 1)
        if size < 1:
            return None
        session = self.hub._session.renewed()
        namespace = tenants.new_key(session).partition("/")[0]
        key = f"{namespace}/test-{self.workspace.token[:8]}"
        with self.workspace.exclusively("pool"):
            if not session.hub.get(Pool.KIND, key):
                labels = self.workspace.labels_for(session, Pool.KIND, namespace)
                spec = {"size": size, "maxStarting": size} | self._origin(session, key)
                if nodes := self._defaults["nodes"]:
                    session.prepare_nodes(self._version(session))
                    spec["nodes"] = nodes
                session.hub.apply(Pool.KIND, Pool.KIND.new(key, {"labels": labels}, spec=spec))
        return key

    def _version(self, session: Session) -> str:
        return session.resolve(catalog.CONTROL_PLANE[0], self._defaults["kubernetes_version"])

    def _origin(self, session: Session, key: str) -> Object:
        without_nodes: Object = self._defaults | {"nodes": None}
        if self._manifests:
            self._prepare(source := self.hub.create(**without_nodes))
            source.stop()
            return {"source": source.name.rpartition("/")[2]}
        session.prepare(version := self._version(session))
        tenant = Blueprint(settings(**without_nodes)).tenant(key, version)
        simulation.prepare(session, annotations := annotations_of(tenant))
        return {"template": {"metadata": {"annotations": annotations}, "spec": tenant["spec"]}}

    def discard(self, cluster: Cluster) -> None:
        with _plainly():
            if isinstance(cluster, Tenant):
                cluster.delete(wait=False)
                return
            # In a cluster that lasts, a finalizer may stand for something that costs money.
            log = self.shared._log
            is_ours = log is not None and TEMPORARY_LABEL in log.session.tenant(log.key).labels
            if warning := namespaces.delete(
                self.shared._client, cluster.namespace, self._finalizer_seconds, force=is_ours
            ):
                warnings.warn(output.plain(warning), stacklevel=1)

    def explain(
        self, item: pytest.Item, used: Sequence[Cluster], call: pytest.CallInfo[None]
    ) -> list[tuple[str, str]]:
        """Sections for a failed test's report."""
        fixtures, made = set(getattr(item, "fixturenames", ())), vars(self)
        clusters = list(used)
        if (
            "hangar_cluster" in fixtures
            and "hangar_namespace" not in fixtures
            and "shared" in made
        ):
            clusters.append(self.shared)
        did_not_start = call.excinfo and vars(call.excinfo.value).get(_IS_USERS_SLIP) is False
        lacks_one = did_not_start and not used
        if "hub" in made and not clusters and (lacks_one or "hangar_hub" in fixtures):
            clusters.append(self.hub)
        sections = []
        for cluster in clusters:
            label = cluster.name if isinstance(cluster, Tenant) else cluster._only_namespace
            label = label or ("the hub" if cluster._is_hub else "the cluster")
            try:
                text = self._diagnose(item, cluster, label)
                if self._options.hangar_keep_failed:
                    self._keep(item, cluster, label)
            except (HangarError, OSError) as error:
                text = output.plain(f"There is no diagnosis: {error}")
            sections.append((f"Hangar's diagnosis of {label}", text))
        if "client" in made and (injected := self.client.injected[self._faults_before :]):
            sections.append(("Faults that Hangar has injected", output.plain("\n".join(injected))))
        return sections

    def _diagnose(self, item: pytest.Item, cluster: Cluster, label: str) -> str:
        if not (root := self._options.hangar_diagnostics):
            return cluster.diagnose()
        test = f"{item.nodeid}-{digest(item.nodeid)[:6]}"  # Several may read alike below.
        parts = (re.sub(r"[^-\w.]+", "_", part)[-150:] for part in (test, label))
        out = Path(self._start, root, *parts)
        return f"{cluster.diagnose(out)}\nThe evidence is in {out}."

    def _keep(self, item: pytest.Item, cluster: Cluster, label: str) -> None:
        note = f"Kept {label} of {item.nodeid}: KUBECONFIG={shlex.quote(str(cluster.kubeconfig))}"
        if self._baseline and isinstance(cluster, Tenant) and cluster is self.shared:
            note += f", checkpoint {cluster.checkpoint()}"  # The next test resets it.
        self.workspace.note_kept(output.plain(note))
        if cluster._only_namespace:
            closing.spare(cluster._session, NAMESPACE, cluster.namespace)
            cluster = self.shared
        if isinstance(cluster, Tenant):
            closing.spare(cluster._session, api.Tenant.KIND, cluster._key)


def finish(directory: str, own: Clusters | None) -> list[str]:
    """In the process that owns the workspace. Returns what the user must know."""
    workspace = own.workspace if own else Workspace(Path(directory))
    lines = workspace.kept.read_text().splitlines() if workspace.kept.exists() else []
    home, removal = shlex.quote(str(workspace.home.root)), f"rm -r {shlex.quote(directory)}"
    if lines and workspace.home.root.exists():
        lines.append(f"Remove them with: HANGAR_HOME={home} hangar down --purge && {removal}")
    elif lines:
        lines.append(f"Delete them when you are done, and their kubeconfigs with: {removal}")
    try:
        return lines + closing.close(workspace)
    except HangarError as error:
        return [*lines, f"Could not clean up: {error}"]
