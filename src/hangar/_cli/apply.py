"""hangar apply."""

import re
from typing import NamedTuple

import click

from hangar._api import names
from hangar._cli import manifest_files, options, output, waiting
from hangar._cli.manifest_files import Document
from hangar._cli.session import Session
from hangar._kube import merge
from hangar._kube.objects import NAMESPACE, Kind, Object, dig, group_path, is_true, key_of
from hangar._kube.verbs import ApiError, Request
from hangar._support.errors import BadInput, HangarError
from hangar._toolbox import catalog

_AWAITED = (
    *(names.ETCD_CLUSTER, names.DATASTORE, names.NODE_SET, names.TENANT, names.ENCRYPTION),
    *(names.KUBECONFIG_GENERATOR, names.ETCD_SNAPSHOT, names.ETCD_DEFRAG),
    *names.BACKUP_KINDS,
)


class _Item(NamedTuple):
    source: str
    kind: Kind
    resource: Object

    @property
    def order(self) -> int:
        """What others refer to comes first."""
        if self.kind in _AWAITED:
            return 2 + _AWAITED.index(self.kind)
        return 0 if self.kind == NAMESPACE else 1

    def __str__(self) -> str:
        return f"{self.kind.name} {options.short(key_of(self.resource))}"


def _identify(session: Session, documents: list[Document]) -> list[_Item]:
    served: dict[str, list[Object]] = {}
    items = []
    for source, resource in documents:
        version, name = resource["apiVersion"], resource["kind"]
        if version not in served:
            well_formed = re.fullmatch("([-.a-z0-9]+/)?[a-z0-9]+", version)
            request = Request("GET", group_path(version), missing_ok=True)
            served[version] = session.hub.send(request).get("resources", []) if well_formed else []
        matches = [r for r in served[version] if r["kind"] == name and "/" not in r["name"]]
        if not matches:
            raise BadInput(
                f"{source}: the hub has no kind {name} in {version}. Check the spelling."
            )
        kind = Kind(version, name, matches[0]["name"], matches[0]["namespaced"])
        namespace = resource["metadata"].pop("namespace", None)
        if kind.namespaced:
            resource["metadata"]["namespace"] = namespace or "default"
        items.append(_Item(source, kind, resource))
    return sorted(items, key=lambda item: item.order)


def _send(session: Session, kind: Kind, resource: Object, *, dry_run: bool) -> None:
    if kind in _AWAITED:
        current = session.hub.get(kind, key_of(resource))
        resource = merge.patch_for(current, resource)
        if kind == names.ENCRYPTION and (chosen := dig(resource, "spec.provider")):
            # It takes the place of one that a command has set.
            resource["spec"]["provider"] = (
                dict.fromkeys(dig(current, "spec.provider", {})) | chosen
            )
        if current:
            session.hub.patch(kind, key_of(current), resource, dry_run=dry_run)
            return
    session.hub.apply(kind, resource, dry_run=dry_run)


def _check(session: Session, item: _Item, new_namespaces: set[str]) -> None:
    resource = item.resource
    if resource["metadata"].get("namespace") in new_namespaces:
        resource = resource | {"metadata": resource["metadata"] | {"namespace": "default"}}
        if session.hub.get(item.kind, key_of(resource)):
            return  # That would judge it as a change to a stranger.
    try:
        _send(session, item.kind, resource, dry_run=True)
    except ApiError as error:
        if not (error.is_refusal or error.code == 404):
            raise
        cause = re.sub(r"^failed to create typed patch object \(.*?\): ", "", error.causes)
        # The value comes in Go's notation, and may be a Secret's.
        cause = re.sub(r", got .*", "", cause).replace(
            "expected string", "expected text in quotes"
        )
        cause = re.sub(r'^patch: ".*": (?=strict decoding)', "", cause, flags=re.DOTALL)
        raise BadInput(
            f"{item.source}: {item} is refused: {cause}. Nothing was applied; correct it."
        ) from error


def _await(session: Session, item: _Item) -> Object:
    key = key_of(item.resource)
    if item.kind != names.NODE_SET:
        return waiting.until_settled(session, item.kind, key)
    if not session.hub.get(names.TENANT, key):
        raise HangarError(f"{item} has no TenantControlPlane of that name. Apply one.")
    return waiting.until_settled(session, names.TENANT, key)


@click.command()
@click.option(
    "-f",
    "--filename",
    "files",
    multiple=True,
    required=True,
    type=click.Path(allow_dash=True),
    help="A file, a directory of them, or - for standard input.",
)
@click.option("--dry-run", is_flag=True, help="Only have the hub check the objects.")
@options.waiting
def apply(files: tuple[str, ...], dry_run: bool) -> None:
    """Apply manifests to the hub, and wait until they are Ready."""
    session = Session.of()
    documents = manifest_files.read(files)
    if not session.external_hub:  # There, the files may be what installs Hangar.
        session.prepare()
    items = _identify(session, documents)
    namespaces = {key_of(item.resource) for item in items if item.kind == NAMESPACE}
    new_namespaces = {name for name in namespaces if not session.hub.get(NAMESPACE, name)}
    for item in items:
        _check(session, item, new_namespaces)
    if not (dry_run or session.external_hub):
        tenants = [item.resource for item in items if item.kind == names.TENANT]
        versions = {dig(t, "spec.kubernetes.version") for t in tenants} - {None}
        session.prepare(*(catalog.parse_version(v, catalog.KUBERNETES) for v in versions))
        clusters = [item.resource for item in items if item.kind == names.ETCD_CLUSTER]
        session.fetch({("etcd", v) for c in clusters if (v := dig(c, "spec.version"))})
        running = filter(waiting.wanted_replicas, tenants)
        if any(dig(tenant, "spec.addons.konnectivity") is not None for tenant in running):
            session.fetch([("konnectivity-server", catalog.KONNECTIVITY.default_version)])
        applied = {key_of(tenant): tenant for tenant in tenants if "spec" in tenant}
        for item in items:
            if item.kind == names.NODE_SET:
                session.prepare_nodes(applied.get(key_of(item.resource)))
    for item in items:
        if not dry_run:
            _send(session, item.kind, item.resource, dry_run=False)
        output.show(f"{item} {'is valid' if dry_run else 'applied'}")
    if dry_run or not session.waits:
        return

    failures: list[HangarError] = []
    # A new tenant may be waiting for its Restore.
    for item in sorted(items, key=lambda item: item.kind != names.RESTORE):
        if item.kind in _AWAITED:
            try:
                stopped = not is_true(_await(session, item), names.READY)
                output.say(f"{item} is {'stopped' if stopped else 'ready'}.")
            except HangarError as error:
                failures.append(error)
    if failures:
        raise type(failures[0])("\n".join(map(str, failures)))


COMMANDS = [apply]
