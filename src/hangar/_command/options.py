"""Arguments and options that several commands share."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

from hangar._api import names
from hangar._api.tenant import NEVER, Tenant
from hangar._client.blueprint import controllers_flag
from hangar._client.session import Session
from hangar._features.storage_limit.resource import MIN_LIMIT, NO_LIMIT
from hangar._support import duration, quantity
from hangar._support.errors import HangarError

Command = TypeVar("Command", bound=Callable[..., Any])


def session(context: click.Context | None = None) -> Session:
    meta = (context or click.get_current_context()).meta
    found = Session(
        meta.get("kubeconfig_of_hub") or meta.get("hub") or meta.get("usual_kubeconfig"),
        meta.get("timeout", 60),
        waits=not meta.get("no_wait"),
        context=meta.get("context") or meta.get("hub_context"),
    )
    found.check_context()
    return found


def complete_tenants(context: click.Context, _: click.Parameter, start: str) -> list[str]:
    try:
        tenants = session(context).hub.read_all(Tenant)
    except (HangarError, OSError):
        return []
    return [tenant.short_name for tenant in tenants if tenant.short_name.startswith(start)]


def tenant(required: bool = True) -> Callable[[Command], Command]:
    return click.argument(
        "key",
        metavar="NAME" if required else "[NAME]",
        required=required,
        callback=lambda _context, _parameter, text: (
            text if text is None else names.tenant_key(text)
        ),
        shell_complete=complete_tenants,
    )


def inside_tenant(command: Command) -> Command:
    return click.option(
        "--tenant",
        metavar="NAME",
        callback=lambda _context, _parameter, text: (
            None if text is None else names.tenant_key(text)
        ),
        shell_complete=complete_tenants,
        help="Act in this tenant instead of in the hub.",
    )(command)


def manifests(required: bool) -> Callable[[Command], Command]:
    return click.option(
        "-f",
        "--filename",
        "files",
        multiple=True,
        required=required,
        type=click.Path(allow_dash=True),
        help="A manifest file, a directory of them, a kustomization, or - for standard input.",
    )


def seconds(text: str) -> float:
    try:
        return duration.seconds(text)
    except ValueError as error:
        raise click.BadParameter(str(error)) from error


def remember(context: click.Context, parameter: click.Parameter, value: object) -> None:
    from_environment = context.get_parameter_source(str(parameter.name)) == (
        click.core.ParameterSource.ENVIRONMENT
    )
    if from_environment:
        context.meta.setdefault(str(parameter.name), value)
    elif value is not None:
        context.meta[str(parameter.name)] = value


def hub(command: Command, hidden: bool = False) -> Command:
    command = click.option(
        "--hub-context",
        envvar="HANGAR_HUB_CONTEXT",
        metavar="NAME",
        expose_value=False,
        callback=remember,
        hidden=hidden,
        help="The hub's context, if that kubeconfig has several. HANGAR_HUB_CONTEXT does the "
        "same.",
    )(command)
    return click.option(
        "--hub",
        type=click.Path(path_type=Path),
        envvar="HANGAR_HUB",
        metavar="KUBECONFIG",
        expose_value=False,
        callback=remember,
        hidden=hidden,
        help="Use the cluster in this kubeconfig as the hub, instead of the embedded hub. "
        "HANGAR_HUB does the same.",
    )(command)


def embedded_only(command: Command) -> Command:
    """Takes --hub only so that the command can say why it refuses it."""
    return hub(command, hidden=True)


def timeout(command: Command) -> Command:
    return click.option(
        "--timeout",
        type=seconds,
        default="5m",
        metavar="DURATION",
        show_default=True,
        expose_value=False,
        callback=remember,
        help="How long to wait for the result. Downloads do not count.",
    )(command)


def no_wait(command: Command) -> Command:
    return click.option(
        "--no-wait",
        is_flag=True,
        expose_value=False,
        callback=remember,
        help="Return as soon as the hub has stored the change.",
    )(command)


def waiting(command: Command) -> Command:
    return hub(timeout(no_wait(command)))


def kubernetes_version(command: Command) -> Command:
    return click.option(
        "--kubernetes-version",
        metavar="V",
        help="A version such as 1.37 or 1.34.3. The default is the newest minor version that can "
        "be downloaded, unless HANGAR_KUBERNETES_VERSION names another.",
    )(command)


def controllers(command: Command) -> Command:
    return click.option(
        "--controllers",
        multiple=True,
        metavar="NAME,..",
        callback=lambda _context, _parameter, given: controllers_flag(given) if given else None,
        help="The controllers to run. Write -NAME to run all but that one, or write none.",
    )(command)


def idle_times(command: Command) -> Command:
    def check(_: click.Context, __: click.Parameter, text: str | None) -> str | None:
        if text is not None and text.lower() == NEVER:
            return NEVER
        if text is not None and seconds(text) < 1:
            raise click.BadParameter("Give 1s or more, or never.")
        return text

    command = click.option(
        "--freeze-after",
        metavar="DURATION",
        callback=check,
        help="Suspend the tenant's processes after this long without clients or writes. On one "
        "machine the default is 5s. Write never to keep them running.",
    )(command)
    return click.option(
        "--sleep-after",
        metavar="DURATION",
        callback=check,
        help="Stop the tenant's processes after this long without clients. The next client "
        "wakes it. Write never to keep it awake.",
    )(command)


def storage_limit(command: Command) -> Command:
    def check(_: click.Context, __: click.Parameter, text: str | None) -> str | None:
        if text is None or text.lower() == NO_LIMIT or (quantity.parse(text) or 0) >= MIN_LIMIT:
            return text
        raise click.BadParameter("Give 1Mi or more, as in 500Mi or 2Gi, or none.")

    return click.option(
        "--storage-limit",
        metavar="SIZE",
        callback=check,
        help="How much the tenant may store, such as 500Mi, or none. The default is a share of "
        "its datastore.",
    )(command)


def output(command: Command) -> Command:
    choice = click.Choice(["json", "yaml"])
    return click.option(
        "-o",
        "--output",
        "form",
        type=choice,
        help="Print the data in this format instead of a table.",
    )(command)


def no_merge(command: Command) -> Command:
    help = "Do not put the tenant's context in your kubeconfig."
    return click.option("--no-merge", is_flag=True, help=help)(command)


def accept_lower_revision(command: Command) -> Command:
    help = "Go on even if the datastore's revision cannot be raised far enough. Hangar says when."
    return click.option("--accept-lower-revision", is_flag=True, help=help)(command)


def service_account(help: str, required: bool = False) -> Callable[[Command], Command]:
    return click.option(
        "--service-account",
        metavar="NS/NAME",
        required=required,
        callback=lambda _context, _parameter, text: (
            None if text is None else names.service_account_key(text)
        ),
        help=help,
    )


def record_requests(command: Command) -> Command:
    return click.option(
        "--record-requests/--no-record-requests",
        default=None,
        help="Keep an audit log, for `hangar requests` and `hangar rbac`.",
    )(command)
