"""hangar load, and what `describe` shows of nodes."""

import click

from hangar._client import images, output
from hangar._command import options
from hangar._features.nodes.resource import MAX_NODES, NodeSet, OneNode


@click.command()
@options.tenant()
@click.argument(
    "sources", nargs=-1, required=True, type=click.Path(allow_dash=True), metavar="ARCHIVE..."
)
@click.option("--name", metavar="IMAGE", help="Give the archive's only image this name.")
@options.embedded_only
@options.timeout
def load(key: str, sources: tuple[str, ...], name: str | None) -> None:
    """Put images on every node, later ones included.

    ARCHIVE is a Docker or OCI archive, - for standard input, or an image in Docker or Podman.
    """
    loaded = images.load(options.session(), key, sources, name)
    output.say(f"Loaded {', '.join(loaded)}.")
    if any(image.endswith(":latest") for image in loaded):
        output.say(
            "Warning: a pod pulls :latest anyway, unless its imagePullPolicy is IfNotPresent."
        )


def describe(node_set: NodeSet) -> None:
    output.show(f"\nNodes: {node_set.message}")
    rows = [
        (
            *(node.name, "Ready" if node.ready else "NotReady", node.version or "-", node.address),
            " ".join(
                f"{p.host_address}:{p.host_port}->{p.node_port}/{p.protocol}" for p in own.ports
            ),
        )
        for node, own in zip(
            node_set.status.nodes, [*node_set.spec.nodes, *[OneNode()] * MAX_NODES], strict=False
        )
    ]
    output.show_table(rows, "  ")
