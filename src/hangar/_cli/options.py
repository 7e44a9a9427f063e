"""Arguments and options that several commands share."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

from hangar._api import names
from hangar._client.blueprint import controllers_flag
from hangar._client.session import Session
from hangar._kube.objects import key_of
from hangar._support import duration
from hangar._support.errors import HangarError
from hangar._toolbox import catalog

Command = TypeVar("Command", bound=Callable[..., Any])


def session(context: click.Context | None = None) -> Session:
    meta = (context or click.get_current_context()).meta
    return Session(meta.get("hub"), meta.get("timeout", 60), waits=not meta.get("no_wait"))


def complete_tenants(context: click.Context, _: click.Parameter, start: str) -> list[str]:
    try:
        tenants = session(context).hub.list(names.TENANT)["items"]
    except (HangarError, OSError):
        return []
    return [name for tenant in tenants if (name := names.short(key_of(tenant))).startswith(start)]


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
        help="In that tenant, not in the hub.",
    )(command)


def manifests(required: bool) -> Callable[[Command], Command]:
    return click.option(
        "-f",
        "--filename",
        "files",
        multiple=True,
        required=required,
        type=click.Path(allow_dash=True),
        help="A file, a directory of them, or - for standard input.",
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
    return click.option(
        "--hub",
        type=click.Path(path_type=Path),
        envvar="HANGAR_HUB",
        metavar="KUBECONFIG",
        expose_value=False,
        callback=remember,
        hidden=hidden,
        help="Use this cluster as the hub, not the embedded one. Also HANGAR_HUB.",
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
        help="How long to wait, downloads aside.",
    )(command)


def no_wait(command: Command) -> Command:
    return click.option(
        "--no-wait",
        is_flag=True,
        expose_value=False,
        callback=remember,
        help="Return once the hub has the change.",
    )(command)


def waiting(command: Command) -> Command:
    return hub(timeout(no_wait(command)))


def kubernetes_version(command: Command) -> Command:
    return click.option(
        "--kubernetes-version",
        metavar="V",
        help=f"Such as 1.33 or 1.33.4. The default is {catalog.KUBERNETES.default_version}.",
    )(command)


def controllers(command: Command) -> Command:
    return click.option(
        "--controllers",
        multiple=True,
        metavar="NAME,..",
        callback=lambda _context, _parameter, given: controllers_flag(given) if given else None,
        help="Run only these, all but -NAME, or none.",
    )(command)


def sleep_after(command: Command) -> Command:
    def check(_: click.Context, __: click.Parameter, text: str | None) -> str | None:
        if text not in (None, "never") and seconds(str(text)) < 1:
            raise click.BadParameter("Give 1s or more, or never.")
        return text

    return click.option(
        "--sleep-after",
        metavar="DURATION",
        callback=check,
        help="End its processes after so long without clients; the next one wakes it. Or never.",
    )(command)


def output(command: Command) -> Command:
    choice = click.Choice(["json", "yaml"])
    return click.option("-o", "--output", "form", type=choice, help="Print data.")(command)
