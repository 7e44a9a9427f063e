"""hangar load."""

import click

from hangar._cli import options
from hangar._client import images, output


@click.command()
@options.tenant()
@click.argument(
    "sources", nargs=-1, required=True, type=click.Path(allow_dash=True), metavar="ARCHIVE..."
)
@click.option("--name", metavar="IMAGE", help="The name for the one image in the archive.")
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


COMMANDS = [load]
