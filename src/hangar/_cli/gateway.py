"""hangar gateway, which the chart's pods run."""

import click
import uvloop

from hangar._api import names
from hangar._gateway import hosted
from hangar._kube import kubeconfig
from hangar._support.errors import BadInput


@click.command()
@click.option("--pod-namespace", default=names.SYSTEM_NAMESPACE)
def gateway(pod_namespace: str) -> None:
    """Run the gateway in a pod."""
    if not (access := kubeconfig.in_pod()):
        raise BadInput("This command is for the chart's pods. A home's gateway comes with `up`.")
    uvloop.run(hosted.run(access, pod_namespace))
