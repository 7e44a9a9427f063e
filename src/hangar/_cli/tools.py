"""hangar tools."""

import os
from contextlib import suppress
from pathlib import Path

import click

from hangar._binaries import catalog
from hangar._binaries.fetch import available, version_of
from hangar._client import output
from hangar._command import options
from hangar._support.errors import BadInput
from hangar._support.files import make_private_directory

_TOOL = click.Choice(list(catalog.TOOLS))
_version = click.option(
    "--version", metavar="V", help="A minor or a full version, such as 1.33 or 1.33.4."
)


@click.group()
def tools() -> None:
    """Manage the binaries that Hangar runs."""


@tools.command("list")
@_version
@options.output
def list_tools(version: str | None, form: str | None) -> None:
    """List the versions that are cached, on conda-forge, or pinned for building."""

    cache = (session := options.session()).cache
    start = catalog.parse_version(version, catalog.KUBERNETES) + "." if version else ""
    entries = [
        {
            "tool": tool,
            "default": session.resolve(tool, None),
            "cached": [v for v in versions if cache.has(tool, v)],
            "available": versions,
        }
        for tool, everything in available(cache, list(catalog.TOOLS)).items()
        if (versions := [v for v in everything if f"{v}.".startswith(start)])
    ]
    if form:
        output.show_data(entries, form)
    elif entries:
        rows = [
            (e["tool"], e["default"], " ".join(e["cached"]) or "-", " ".join(e["available"]))
            for e in entries
        ]
        output.show_table([("TOOL", "DEFAULT", "CACHED", "AVAILABLE"), *rows])
    else:
        output.say("No such version is cached, or on offer from the conda channel.")


@tools.command()
@click.argument("wanted", nargs=-1, type=_TOOL, metavar="[TOOL]...")
@_version
@click.option("-q", "--quiet", is_flag=True, help="Show no progress.")
def fetch(wanted: tuple[str, ...], version: str | None, quiet: bool) -> None:
    """Download tools or, without a name, what `hangar create` needs."""
    session = options.session()
    if len({catalog.TOOLS[tool].project for tool in wanted}) > 1 and version:
        raise BadInput("These tools do not share their versions. Fetch them separately.")
    needed = [
        (t, session.resolve(t, version)) for t in wanted or (*catalog.CONTROL_PLANE, "kubectl")
    ]
    if wanted:
        session.fetch(needed, quiet=quiet)
    else:
        needed = session.fetch_for_hub(needed, quiet=quiet)
    for tool in needed:
        output.show(str(session.cache.path(*tool)))


@tools.command()
@click.argument("tool", type=_TOOL, metavar="TOOL")
@_version
def path(tool: str, version: str | None) -> None:
    """Print the path of a tool, and download it first if need be."""
    session = options.session()
    version = session.resolve(tool, version)
    session.fetch([(tool, version)])
    output.show(str(session.cache.path(tool, version)))


@tools.command()
@_version
def envtest(version: str | None) -> None:
    """Print a directory for KUBEBUILDER_ASSETS, with etcd, kube-apiserver and kubectl."""
    session = options.session()
    version = session.resolve("kube-apiserver", version)
    wanted = [("kube-apiserver", version), ("kubectl", version), ("etcd", catalog.CURRENT_ETCD)]
    session.fetch(wanted)
    directory = session.cache.directory / "envtest" / f"{version}-etcd-{catalog.CURRENT_ETCD}"
    for tool in wanted:
        link = make_private_directory(directory) / tool[0]
        with suppress(FileExistsError):
            link.symlink_to(os.path.relpath(session.cache.path(*tool), directory))
    output.show(str(directory))


@tools.command()
@click.argument("paths", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
@click.option(
    "--version",
    metavar="V",
    help="The binaries' full version, if it is not the one that they print.",
)
def add(paths: tuple[Path, ...], version: str | None) -> None:
    """Use your own binaries: files named after a tool, or directories of them."""

    cache = options.session().cache
    if version and catalog.is_minor(version := catalog.parse_version(version, catalog.KUBERNETES)):
        raise BadInput(f"--version {version} lacks the patch number. Write {version}.0, say.")
    for given in paths:
        candidates = [given / tool for tool in catalog.TOOLS] if given.is_dir() else [given]
        binaries = [b for b in candidates if b.name in catalog.TOOLS and os.access(b, os.X_OK)]
        if not binaries:
            raise BadInput(
                f"{given} is not, and has not, an executable that Hangar knows. "
                f"The names are {', '.join(catalog.TOOLS)}."
            )
        for binary in binaries:
            found = version or version_of(binary)
            if binary.resolve() != cache.path(binary.name, found).resolve():
                cache.link(binary.name, found, binary.absolute())
            output.show(f"{binary.name} {found} is {binary.absolute()}")
