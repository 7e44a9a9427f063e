"""hangar restore and clone."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import click

from hangar._api import names
from hangar._cli import options
from hangar._cli.data import places
from hangar._cli.data.backup import new_key, require_hub
from hangar._cli.data.places import Place, place_options
from hangar._cli.keys import encrypt, providers
from hangar._client import contexts, creation, output, waiting
from hangar._client.session import Session
from hangar._kube.merge import without
from hangar._kube.objects import (
    NAMESPACE,
    SECRET,
    Object,
    conditions_of,
    dig,
    is_deleting,
    key_of,
    pruned,
    secret_data,
)
from hangar._kube.verbs import ApiError
from hangar._plan import copies
from hangar._support.errors import BadInput, HangarError, TimedOut
from hangar._toolbox import catalog

if TYPE_CHECKING:
    from hangar._data.archive import Manifest

_WHAT_RUNS = (
    *(
        f"controlPlane.deployment.{field}"
        for field in (
            *(
                "extraArgs",
                "additionalContainers",
                "additionalInitContainers",
                "additionalVolumes",
            ),
            *("registrySettings", "serviceAccountName", "podSecurityContext"),
            "containerSecurityContexts",
        )
    ),
    *(
        f"addons.konnectivity.{part}.{f}"
        for part in ("server", "agent")
        for f in ("extraArgs", "image")
    ),
    *(f"addons.{addon}.imageRepository" for addon in ("coreDNS", "kubeProxy")),
)


def _verified(place: Place) -> "Manifest":
    import asyncio

    from hangar._data.archive import Reader

    async def read() -> "Manifest":
        store, path = place.store()
        if not await store.has(path):
            raise BadInput(f"There is no {place.text}. Check the name.")
        manifest = await (reader := Reader(place.text, store.read(path), place.passphrase)).open()
        async for _ in reader.pages():
            pass
        return manifest

    return asyncio.run(read())


def _new_tenant(
    session: Session, key: str, spec: Object, annotations: Object, datastore: str | None
) -> Object:
    """As the hub would have it. It has no address or datastore of its original's."""
    if datastore:
        creation.check_datastore(session, datastore)
    tenant = names.TENANT.new(
        key,
        {"annotations": annotations},
        spec=copies.portable(spec) | pruned({"dataStore": datastore}),
    )
    namespace = key.partition("/")[0]
    if not session.external_hub and not session.hub.get(NAMESPACE, namespace):
        session.hub.apply(NAMESPACE, NAMESPACE.new(namespace))
    try:
        session.hub.apply(names.TENANT, tenant, dry_run=True)
    except ApiError as error:
        if not error.is_refusal:
            raise
        raise BadInput(
            f"The spec is refused: {error.causes}. Create the tenant yourself, "
            "and restore into it."
        ) from error
    return tenant


def _extras(spec: Object) -> list[str]:
    """What an archive's author could have Hangar run, beyond a plain control plane."""
    from hangar._api.addons import Konnectivity
    from hangar._api.control_plane import RegistrySettings

    usual = {
        "controlPlane": {
            "deployment": {
                "registrySettings": RegistrySettings().model_dump(
                    by_alias=True, exclude_none=True
                ),
                "serviceAccountName": "default",
            }
        },
        "addons": {"konnectivity": Konnectivity.model_validate({}).model_dump(by_alias=True)},
    }
    found = {path: dig(spec, path) for path in _WHAT_RUNS}
    return [
        f"  {path}: {json.dumps(v)}" for path, v in found.items() if v and v != dig(usual, path)
    ]


class _Encrypted(NamedTuple):
    """How a new tenant is to be."""

    spec: Object
    credentials: dict[str, bytes]


def _encryption_in(manifest: "Manifest", files: dict[str, Path]) -> _Encrypted:
    from pydantic import ValidationError

    from hangar._api.encryption import EncryptionSpec

    try:
        EncryptionSpec.model_validate(manifest.encryption)
    except ValidationError:
        raise BadInput(
            "The archive's encryption is refused. Create and encrypt the tenant yourself first."
        ) from None
    kind, settings = encrypt.provider_in(manifest.encryption)
    if kind == "local":
        return _Encrypted(manifest.encryption, {})
    # The archive must not choose which of this hub's Secrets go to its KMS.
    provider = {kind: without(settings, ["secretRef"])}
    output.say(f"Its data is under a KMS: {json.dumps(provider)}")
    providers.check_login(kind, files)
    return _Encrypted(manifest.encryption | {"provider": provider}, providers.read(files))


def _carry_out(
    session: Session,
    key: str,
    new: Object,
    encrypted: _Encrypted | None,
    submit: Callable[[str], Object],
    upload: Callable[[Object], None] | None = None,
) -> None:
    restore_key = new_key(key)
    if new:
        session.prepare(
            catalog.parse_version(new["spec"]["kubernetes"]["version"], catalog.KUBERNETES)
        )
        new["metadata"]["annotations"][names.RESTORE_ANNOTATION] = restore_key.partition("/")[2]
        # First, as a Restore left without it would overwrite a later tenant of that name.
        new = session.hub.apply(names.TENANT, new)
    try:
        if encrypted and encrypted.spec:
            encrypt.submit(session, key, *encrypted)
        restore = submit(restore_key)
        if upload:
            upload(restore)
        if not session.waits:
            return output.say(f"Restore {names.short(restore_key)} is on its way.")
        keys = waiting.until_settled(session, names.RESTORE, restore_key)["status"]["keys"]
    except HangarError as error:
        begun = dig(session.hub.get(names.RESTORE, restore_key), "status.phase") == "Writing"
        if not isinstance(error, TimedOut) and (new or not begun):
            session.hub.delete(names.RESTORE, restore_key)
            if new:
                session.hub.delete(names.TENANT, key, new["metadata"]["uid"])
        raise

    def is_let_go(tenant: Object) -> bool:
        waits = dig(conditions_of(tenant), "Ready.reason") == names.RESTORING
        return bool(tenant) and not (names.is_being_restored(tenant) or waits)

    waiting.until(session, names.TENANT, key, is_let_go)
    session.hub.delete(names.RESTORE, restore_key)  # And with it, the Secret.
    tenant = waiting.until_settled(session, names.TENANT, key)
    state = "ready" if waiting.wanted_replicas(tenant) else "stopped"
    output.say(f"Tenant {names.short(key)} is {state}, with {keys} keys.")
    if not new:
        return contexts.refresh(tenant, session.admin_access(tenant), session.hub.server)
    return output.say(f"`hangar create {names.short(key)}` puts it in your kubeconfig.")


@click.command()
@options.tenant()
@click.option(
    "--from", "source", required=True, metavar="PATH-OR-URL", help="A file, or s3://BUCKET/KEY."
)
@place_options
@click.option("--datastore", metavar="DS", help="For a new tenant.")
@click.option(
    "--accept-data-loss", is_flag=True, help="To replace the data of a tenant that exists."
)
@click.option(
    "--accept-extras", is_flag=True, help="To run the arguments and containers that it shows."
)
@click.option("--accept-lower-revision", is_flag=True, help="If it says that this is needed.")
@providers.credential_option
@click.option("--system", is_flag=True, help="NAME is hub: the embedded hub's own resources.")
@options.waiting
def restore(
    key: str,
    source: str,
    datastore: str | None,
    accept_data_loss: bool,
    accept_extras: bool,
    accept_lower_revision: bool,
    credentials: dict[str, Path],
    system: bool,
    **given: Any,
) -> None:
    """Put an archive into a tenant, which is created if it does not exist."""
    session, place, name = options.session(), Place.of(source, **given), names.short(key)
    manifest = _verified(place)
    if (manifest.kind == "hub") != system:
        raise BadInput(
            f"{source} is a {manifest.kind}'s archive. "
            f"{'Leave out' if system else 'Add'} --system."
        )
    output.say(f"{source} is whole. It has {manifest.name} as of {manifest.taken_at}.")
    if system:
        require_hub(session, key)
        return _restore_hub(session, place, accept_data_loss)
    session.prepare()
    new: Object = {}
    encrypted = None
    if session.hub.get(names.TENANT, key):
        if datastore:
            raise BadInput(
                f"Tenant {name} exists, so leave out --datastore. `hangar migrate` moves it."
            )
        if credentials:
            raise BadInput(
                f"Tenant {name} exists, so leave out --credential. `hangar encrypt` takes it."
            )
        held = secret_data(session.hub.get(SECRET, f"{key}-ca")).get("ca.crt")
        if held != manifest.secrets.get("ca", {}).get("ca.crt"):
            output.say(
                "Warning: the archive has another CA. Credentials from its time will work "
                "again, and the present ones will not."
            )
        if not accept_data_loss:
            raise BadInput(
                f"Tenant {name} exists, and all that it holds would be replaced. "
                "To go ahead, add --accept-data-loss."
            )
    else:
        kept = {n: v for n, v in manifest.annotations.items() if n in names.BACKED_UP_ANNOTATIONS}
        new = _new_tenant(session, key, manifest.spec, kept, datastore)
        encrypted = _encryption_in(manifest, credentials)
        extras = _extras(new["spec"])
        if (kind := encrypt.provider_in(encrypted.spec)[0]) != "local":
            extras.append(f"  that provider, {kind}, which gets your credentials")
        if extras:
            output.say("\n".join(["It would run with:", *extras]))
            if not accept_extras:
                raise BadInput(
                    "If you trust those, add --accept-extras. Or create the tenant yourself first."
                )

    if accept_lower_revision:
        accepted = {names.LOWER_REVISION_ANNOTATION: "true"}
        if new:
            new["metadata"]["annotations"] |= accepted
        else:
            session.hub.patch(names.TENANT, key, {"metadata": {"annotations": accepted}})

    def upload(made: Object) -> None:
        from hangar._cli.data import relayed

        relayed.upload(session, made, place.file)

    spec = {"tenant": key.partition("/")[2]}
    return _carry_out(
        session,
        key,
        new,
        encrypted,
        lambda its: place.submit(session, names.RESTORE, its, "source", spec),
        upload if place.is_relayed(session) else None,
    )


def _restore_hub(session: Session, place: Place, accepted: bool) -> None:
    from hangar._embedded import hub_archive, lifecycle

    if session.home.manifest.exists() and not accepted:
        raise BadInput(
            "Every resource in the hub would be replaced, and later tenants would be gone. "
            "To go ahead, add --accept-data-loss."
        )
    session.fetch(lifecycle.required_tools(session.home))
    hub_archive.restore(
        session.home, session.cache, *place.store(), place.passphrase, session.deadline
    )
    session.prepare(force=True)
    output.say("The hub is restored. `hangar list` shows how its tenants are.")


@click.command()
@click.argument("source", shell_complete=options.complete_tenants)
@options.tenant()
@click.option(
    "--datastore", metavar="DS", help="By default, it is placed as the source's spec says."
)
@options.waiting
def clone(source: str, key: str, datastore: str | None) -> None:
    """Copy a tenant, running or not, into a new one, with CAs of its own and without the nodes."""
    session = options.session()
    original = session.tenant(names.tenant_key(source))
    namespace, _, source_name = key_of(original).partition("/")
    if not key.startswith(f"{namespace}/"):
        raise BadInput(f"A clone is in its source's namespace. Name it {namespace}/NAME.")
    if session.hub.get(names.TENANT, key):
        raise BadInput(f"Tenant {names.short(key)} exists. Choose another name, or delete it.")
    annotations = copies.inherited_annotations(original)
    new = _new_tenant(
        session, key, original["spec"], annotations, datastore or dig(original, "spec.dataStore")
    )
    spec = {"tenant": key.partition("/")[2], "source": {"tenant": source_name}}
    its_own, encrypted = session.hub.get(names.ENCRYPTION, key_of(original)), None
    if its_own and not is_deleting(its_own):
        encrypted = _Encrypted(its_own["spec"], encrypt.own_credentials(session, its_own))
    _carry_out(
        session, key, new, encrypted, lambda its: places.create(session, names.RESTORE, its, spec)
    )
