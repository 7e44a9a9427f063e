"""hangar wait."""

import time
from pathlib import Path

import click

from hangar._client import goals, output, targets
from hangar._client.watching import Wait
from hangar._command import options


@click.command()
@click.argument("objects", nargs=-1, required=True, metavar="TYPE/NAME...")
@click.option(
    "--for",
    "goal",
    default="ready",
    show_default=True,
    metavar="GOAL",
    help=f"What to wait for: {goals.FORMS}.",
)
@click.option(
    "-n",
    "--namespace",
    default="",
    help="The objects' namespace. The default is that of the context.",
)
@click.option(
    "-l",
    "--selector",
    default="",
    help="Wait for all objects with these labels. Give a TYPE without a name.",
)
@options.inside_tenant
@click.option(
    "--kubeconfig",
    type=click.Path(path_type=Path),
    help="Look in the cluster of this kubeconfig instead of in the hub.",
)
@options.hub
@options.timeout
def wait(
    objects: tuple[str, ...],
    goal: str,
    namespace: str,
    selector: str,
    tenant: str | None,
    kubeconfig: Path | None,
) -> None:
    """Wait for objects in the hub or in a tenant, also ones that are not there yet.

    \b
    hangar wait tenant/demo
    hangar wait --tenant demo deployment/web --for condition=Available
    """
    if tenant and kubeconfig:
        raise click.UsageError("Give --tenant or --kubeconfig, not both.")
    began, session = time.monotonic(), options.session()
    references = [targets.Reference.parse(text, namespace, selector) for text in objects]
    if tenant:
        connect = targets.tenant(session, tenant)
    else:
        connect = targets.file(kubeconfig) if kubeconfig else targets.hub(session)
    Wait(session, connect, goals.parse(goal), in_hub=not (tenant or kubeconfig)).run(
        references, lambda change: output.say(f"{time.monotonic() - began:5.1f} s  {change}")
    )
