"""Arguments and options that several commands share."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

from hangar._api import names
from hangar._kube.objects import key_of
from hangar._support.errors import BadInput, HangarError

Command = TypeVar("Command", bound=Callable[..., Any])

_NAMESPACE = "[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?"
_UNITS = {"h": 3600, "m": 60, "s": 1, "ms": 0.001}


def tenant_key(text: str) -> str:
    """`namespace/name`, from what the user typed."""
    key = text if "/" in text else f"default/{text}"
    if not re.fullmatch(f"{_NAMESPACE}/{names.TENANT_NAME}", key):
        raise BadInput(
            f"{text[:140]!r} cannot name a tenant. Write `name` or `namespace/name`, each at most "
            "63 lower-case letters, digits and inner dashes; the name starts with a letter."
        )
    return key


def short(key: str) -> str:
    return key.removeprefix("default/")


def complete_tenants(context: click.Context, _: click.Parameter, start: str) -> list[str]:
    from hangar._cli.session import Session

    try:
        tenants = Session.of(context).hub.list(names.TENANT)["items"]
    except (HangarError, OSError):
        return []
    return [name for tenant in tenants if (name := short(key_of(tenant))).startswith(start)]


def tenant(required: bool = True) -> Callable[[Command], Command]:
    return click.argument(
        "key",
        metavar="NAME" if required else "[NAME]",
        required=required,
        callback=lambda _context, _parameter, text: text if text is None else tenant_key(text),
        shell_complete=complete_tenants,
    )


def seconds(text: str) -> float:
    parts = re.findall(r"([0-9]{1,9}(?:\.[0-9]+)?)(ms|h|m|s|$)", text)
    if not parts or "".join(number + unit for number, unit in parts) != text:
        raise click.BadParameter(f"{text!r} is not a duration. Write one like 90s, 5m or 1h30m.")
    return sum(float(number) * _UNITS[unit or "s"] for number, unit in parts)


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


def output(command: Command) -> Command:
    choice = click.Choice(["json", "yaml"])
    return click.option("-o", "--output", "form", type=choice, help="Print data.")(command)
