"""What `hangar run` gives the program under test: manifests, rights, faults and webhooks."""

import time
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import click

from hangar._client import contexts, output, service_accounts
from hangar._client.audit_log import check_recorded
from hangar._client.faults import last_fault, plan
from hangar._client.session import Session
from hangar._client.temporary.workspace import Workspace
from hangar._client.webhooks import USUAL_PORT
from hangar._command import options
from hangar._command.options import Command
from hangar._features.audit.plan import rbac
from hangar._features.audit.resource import records_requests
from hangar._kube.manifest_files import Document
from hangar._sdk.cluster import Client
from hangar._sdk.tenant import Tenant
from hangar._support.errors import BadInput

_RANDOM = "random"
_MAX_LINES = 100


def _seed(_: click.Context, __: click.Parameter, text: str | None) -> int | None:
    if text is None or text == _RANDOM:
        return plan.new_seed() if text else None
    if not (text.isascii() and text.isdecimal() and len(text) < 20):
        raise click.BadParameter(f"{text[:60]!r} is not a number. Put -- before the command.")
    return int(text)


_OPTIONS: list[Any] = [
    click.option(
        "--apply",
        "applied",
        multiple=True,
        type=click.Path(allow_dash=True),
        help="Manifests or a kustomization to put into the tenant. Repeat it for more.",
    ),
    options.service_account("Give the command only the rights of this ServiceAccount."),
    click.option(
        "--write-roles",
        "roles_file",
        type=click.Path(path_type=Path, dir_okay=False, writable=True),
        metavar="FILE",
        help="Afterwards, report on that ServiceAccount's rules as `hangar rbac` does, and write "
        "the smallest roles for it there.",
    ),
    click.option(
        "--chaos",
        is_flag=False,
        flag_value=_RANDOM,
        metavar="[SEED]",
        callback=_seed,
        help="Have some of the command's requests meet the faults of a real API server.",
    ),
    click.option(
        "--fault",
        "faults",
        multiple=True,
        metavar="KEY=VALUE,..",
        callback=lambda _context, _parameter, given: [plan.Fault.parse(text) for text in given],
        help="Inject one fault, such as verb=update,resource=configmaps,status=409,count=2. "
        "Repeat it for more.",
    ),
    click.option(
        "--webhooks",
        "webhook_port",
        type=click.IntRange(0, 65535),
        is_flag=False,
        flag_value=USUAL_PORT,
        metavar="[PORT]",
        help=f"Lead the applied webhooks to this machine, by default to port {USUAL_PORT}. With "
        "0, Hangar chooses a free port.",
    ),
]


def with_options(command: Command) -> Command:
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


class Settings(NamedTuple):
    documents: Sequence[Document]
    service_account: str | None
    roles_file: Path | None
    chaos: int | None
    faults: Sequence[plan.Fault]
    webhook_port: int | None

    @property
    def are_given(self) -> bool:
        return any(value not in (None, []) for value in self)

    def check(self, session: Session) -> None:
        if self.roles_file and not self.service_account:
            raise click.UsageError("--write-roles goes with --service-account.")
        if self.roles_file and not self.roles_file.absolute().parent.is_dir():
            raise BadInput(f"There is no directory {self.roles_file.parent}. Create it.")
        if self.webhook_port is not None and not self.documents:
            raise click.UsageError(
                "--webhooks is for the webhooks among the manifests of --apply."
            )
        if self.webhook_port is not None:
            session.require_embedded("run --webhooks")


class UnderTest(ExitStack):
    def __init__(self, session: Session, workspace: Workspace, key: str, asked: Settings) -> None:
        super().__init__()
        self._session, self._workspace, self._asked = session, workspace, asked
        self._resource = session.tenant(key)
        self._tenant = Tenant(session, lambda: workspace, self._resource, temporary=False)
        self._client: Client | None = None

    def set_up(self) -> dict[str, str]:
        """Returns the variables that the command gets."""
        asked, tenant, account = self._asked, self._tenant, self._asked.service_account
        if asked.roles_file:
            check_recorded(self._resource)
        tenant._audit_log.since = time.time()
        env = {} if asked.webhook_port is None else tenant.webhooks(asked.webhook_port).env
        namespace = account and account.partition("/")[0]
        tenant._apply(self._session.renewed(), asked.documents, namespace, is_set_up=True)
        access = tenant._access
        if account:
            access = service_accounts.access_as(tenant._client, access, account)
            env[service_accounts.VARIABLE] = account
        if asked.chaos is not None:
            output.say(f"The seed of this chaos is {asked.chaos}.")
        if mix := [*asked.faults, *plan.chaos(asked.chaos)]:
            self._client = self.enter_context(Client(tenant, access, mix))
            env["KUBECONFIG"] = str(self._client.kubeconfig)
            env[last_fault.VARIABLE] = str(self._client._last_fault)
        elif account:
            config = contexts.client_config(access)
            env["KUBECONFIG"] = str(self._workspace.kubeconfig("client", config))
        return env

    def report(self, status: int) -> None:
        """After a failure, the diagnosis names what was denied."""
        asked = self._asked
        if self._client:
            self._report_faults(self._client.injected)
        if asked.roles_file and asked.service_account:
            review = self._tenant.rbac(asked.service_account, since=self._tenant._audit_log.since)
            asked.roles_file.write_text(review.yaml)
            output.say(f"{review}\nThe smallest roles for this run are in {asked.roles_file}.")
        elif asked.service_account and not status and records_requests(self._resource):
            own = self._tenant.requests(client=rbac.user_of(asked.service_account))
            for line in rbac.denials(own):
                output.say(f"Warning: {line}")

    def _report_faults(self, injected: Sequence[str]) -> None:
        asked = self._asked
        output.say(
            f"Injected {len(injected)} fault{'s' * (len(injected) != 1)}{':' if injected else '.'}"
        )
        for line in injected[:_MAX_LINES]:
            output.say(f"  {line}")
        for effect, count in Counter(
            line.rpartition(": ")[2] for line in injected[_MAX_LINES:]
        ).items():
            output.say(f"  {count} more: {effect}")
        for fault in asked.faults:
            if not fault.injected:
                output.say(f"Warning: no request has met the fault {fault}.")
        if asked.chaos is not None:
            output.say(f"Repeat this chaos with --chaos={asked.chaos}.")
