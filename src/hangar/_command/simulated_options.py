"""The options for a tenant's simulated nodes."""

import click

from hangar._command.options import Command
from hangar._features.simulated_nodes.resource import MAX_SIMULATED_NODES

_SETTINGS = {
    "taints": ("KEY=VALUE:EFFECT,..", "The taints of the simulated nodes."),
    "zones": ("ZONE,..", "The zones that the simulated nodes are spread over."),
    "labels": ("KEY=VALUE,..", "The labels of the simulated nodes."),
    "resources": ("NAME=SIZE,..", "The size of each simulated node, such as cpu=4,memory=16Gi."),
}


def simulated_options(command: Command) -> Command:
    for setting, (metavar, help) in _SETTINGS.items():
        command = click.option(
            f"--simulated-{setting}",
            multiple=True,
            metavar=metavar,
            callback=lambda _context, _parameter, given: ",".join(given) if given else None,
            help=help,
        )(command)
    return click.option(
        "--simulated-nodes",
        type=click.IntRange(0, MAX_SIMULATED_NODES),
        metavar="N",
        help="The number of simulated nodes. Their pods become Ready but run nothing, and they "
        "need no root.",
    )(command)
