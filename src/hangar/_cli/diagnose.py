"""hangar diagnose."""

from pathlib import Path

import click

from hangar._client import output
from hangar._client.diagnosis import bundle, report
from hangar._client.diagnosis.examination import Examination
from hangar._client.session import FIELD_MANAGER
from hangar._command import options
from hangar._kube import kubeconfig
from hangar._kube.blocking import BlockingClient


@click.command()
@options.tenant(required=False)
@click.option(
    "--out",
    type=click.Path(path_type=Path),
    metavar="DIR",
    help="Also write resources, events and logs to this directory, without credentials.",
)
@click.option(
    "--kubeconfig",
    "cluster",
    type=click.Path(path_type=Path),
    help="Diagnose the cluster of this kubeconfig instead of the hub.",
)
@options.hub
def diagnose(key: str | None, out: Path | None, cluster: Path | None) -> None:
    """Find the root cause of whatever is not ready, in the hub and in its tenants."""

    if key and cluster:
        raise click.UsageError("Give a NAME or --kubeconfig, not both.")
    if out:
        bundle.check(out)
    with Examination() as examination:
        if cluster:
            examination.cluster(
                BlockingClient(kubeconfig.load(cluster), FIELD_MANAGER), "the cluster"
            )
        else:
            examination.hub(options.session(), [key] if key else [])
        click.echo(report.render(examination, fold=report.in_github_actions()))
        if out:
            bundle.write(examination, out)
            output.say(f"The evidence is in {out}.")
