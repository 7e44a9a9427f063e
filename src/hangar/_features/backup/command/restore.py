"""hangar restore."""

from pathlib import Path
from typing import Any

import click

from hangar._api.tenant import LOWER_REVISION_ANNOTATION, Tenant
from hangar._client import output
from hangar._client.session import Session
from hangar._command import merging, options, rewinding
from hangar._features.backup.archive import Manifest
from hangar._features.backup.command import vetting
from hangar._features.backup.command.backup import require_hub
from hangar._features.backup.command.filling import NewTenant, carry_out, new_restore, new_tenant
from hangar._features.backup.command.places import Place, place_options
from hangar._features.backup.resource import RestoreSource
from hangar._features.encryption.command import encrypt, providers
from hangar._features.tenant.copies import BACKED_UP_ANNOTATIONS
from hangar._kube.models import Secret
from hangar._pki.lineage import is_rotated_from
from hangar._support import moments
from hangar._support.errors import BadInput


@click.command()
@options.tenant()
@click.option(
    "--from",
    "source",
    metavar="PATH-OR-URL",
    help="The archive to read: a file, or s3://BUCKET/KEY.",
)
@click.option(
    "--at",
    metavar="TIME",
    help="Rewind the tenant to this time in its history: RFC 3339, or a duration ago such as 10m. "
    "With --from, apply the journal that was shipped up to then, or write now.",
)
@rewinding.only_options
@place_options
@click.option(
    "--datastore", metavar="DS", help="The DataStore for the tenant, if it has to be created."
)
@click.option("--accept-data-loss", is_flag=True, help="Replace the data of a tenant that exists.")
@click.option(
    "--accept-extras",
    is_flag=True,
    help="Run the extra arguments and containers that the archive asks for. Hangar lists "
    "them first.",
)
@click.option(
    "--keep-identity",
    is_flag=True,
    help="Take the archive's CAs and ServiceAccount key even under another name or after a "
    "rotation, so that credentials from its time open this tenant.",
)
@options.accept_lower_revision
@providers.credential_option
@click.option(
    "--system", is_flag=True, help="Act on the embedded hub's own resources. NAME must be hub."
)
@options.no_merge
@options.waiting
def restore(
    key: str,
    source: str | None,
    at: str | None,
    only: tuple[str, ...],
    namespace: str | None,
    **given: Any,
) -> None:
    """Rewind a tenant to an earlier time, or put an archive into it.

    With an archive, the tenant is created if it does not exist.
    """
    session, moment = options.session(), "" if at is None else moments.parse(at)
    if source is not None:
        if only or namespace:
            raise click.UsageError(
                "--only takes objects from a tenant's history. Leave out --from."
            )
        return _from_archive(session, key, source, moment, **given)
    if not moment:
        raise click.UsageError("Give --at TIME to rewind the tenant, or --from with an archive.")
    harmless = ("accept_data_loss", "no_merge", "s3_endpoint")
    if other := next((name for name in given if given[name] and name not in harmless), None):
        raise click.UsageError(f"{_flag_of(other)} goes with --from.")
    if not given["accept_data_loss"]:
        raise BadInput(
            f"What has changed in {', '.join(only) or session.tenant(key).title} since then would "
            "be undone. `hangar diff` shows it. To go ahead, add --accept-data-loss."
        )
    return rewinding.rewind(session, key, only, namespace, at=moment)


def _from_archive(
    session: Session,
    key: str,
    source: str,
    until: str,
    datastore: str | None,
    accept_data_loss: bool,
    accept_extras: bool,
    keep_identity: bool,
    accept_lower_revision: bool,
    credentials: dict[str, Path],
    system: bool,
    no_merge: bool,
    **given: Any,
) -> None:
    origin = Place.of(source, **given)
    origin.copy_to(place := origin.for_manager(session), with_journal=bool(until))
    if until and place.is_relayed(session):
        raise BadInput(
            "A manager on a cluster reads a journal only from S3, with keys of its own."
        )
    manifest = vetting.verified(place, until)
    if (manifest.kind == "hub") != system:
        raise BadInput(
            f"{source} is a {manifest.kind}'s archive. "
            f"{'Leave out' if system else 'Add'} --system."
        )
    output.say(f"{source} is whole. It has {manifest.name} as of {manifest.taken_at}.")
    if system:
        require_hub(session, key)
        _restore_hub(session, place, accept_data_loss)
        return
    session.prepare()
    new, path, nodes = None, None, _node_count(session, key, manifest)
    if existing := session.hub.read(Tenant, key):
        session.show_hub()
        _check_replaceable(existing, datastore, credentials)
        _confirm_loss(session, existing, manifest, keep_identity, accept_data_loss)
        if nodes:
            session.prepare_nodes()
    else:
        path = merging.target(session, no_merge)
        kept = {n: v for n, v in manifest.annotations.items() if n in BACKED_UP_ANNOTATIONS}
        new = vetting.encrypted(
            new_tenant(session, key, manifest.spec, kept, datastore), manifest, credentials
        )
        _confirm_extras(new := new._replace(nodes=nodes), accept_extras)
    if accept_lower_revision and new:
        new.tenant.annotations[LOWER_REVISION_ANNOTATION] = "true"
    elif accept_lower_revision and existing:
        session.hub.annotate(existing, {LOWER_REVISION_ANNOTATION: "true"})
    (job := new_restore(key, RestoreSource(at=until))).spec.keep_identity = keep_identity or None
    merging.merge(session, tenant := carry_out(session, job, new, place), path, switch=False)
    if existing and session.waits:
        session.refresh_context(tenant)


def _flag_of(parameter: str) -> str:
    return next(one.opts[0] for one in restore.params if one.name == parameter)


def _node_count(session: Session, key: str, manifest: Manifest) -> int:
    """Of the nodes whose volumes come back."""
    if manifest.nodes and (session.external_hub or manifest.name != key):
        output.say(
            f"Warning: its volumes belong to the local nodes of {manifest.name}, and are left out."
        )
        return 0
    return len(manifest.nodes or ())


def _check_replaceable(tenant: Tenant, datastore: str | None, credentials: object) -> None:
    if datastore:
        raise BadInput(
            f"{tenant.title} exists, so leave out --datastore. `hangar migrate` moves it."
        )
    if credentials:
        raise BadInput(
            f"{tenant.title} exists, so leave out --credential. `hangar encrypt` takes it."
        )


def _confirm_loss(
    session: Session, tenant: Tenant, manifest: Manifest, keep_identity: bool, accepted: bool
) -> None:
    secret, archived = session.hub.read(Secret, f"{tenant.key}-ca"), manifest.secrets.get("ca", {})
    held = secret.data if secret else {}
    takes_it = keep_identity or (
        manifest.name == tenant.key and not is_rotated_from(held, archived)
    )
    if takes_it and held.get("ca.crt") != archived.get("ca.crt"):
        output.say(
            "Warning: the archive has another CA. Credentials from its time will work again, and "
            "the present ones will not."
        )
    if not accepted:
        raise BadInput(
            f"{tenant.title} exists, and all that it holds would be replaced. "
            "To go ahead, add --accept-data-loss."
        )


def _confirm_extras(new: NewTenant, accepted: bool) -> None:
    extras = vetting.extras(new.tenant.spec.to_dict())
    if (kind := encrypt.provider_in(new.encryption or {})[0]) != "local":
        extras.append(f"  that provider, {kind}, which gets your credentials")
    if extras:
        output.say("\n".join(["It would run with:", *extras]))
    if extras and not accepted:
        raise BadInput(
            "If you trust those, add --accept-extras. Or create the tenant yourself first."
        )


def _restore_hub(session: Session, place: Place, accepted: bool) -> None:
    from hangar._features.backup.command import hub_archive  # gRPC is slow to import.

    if session.home.manifest.exists() and not accepted:
        raise BadInput(
            "Every resource in the hub would be replaced, and later tenants would be gone. "
            "To go ahead, add --accept-data-loss."
        )
    session.show_hub()
    session.fetch_for_hub()
    hub_archive.restore(
        session.home, session.cache, *place.store(), place.passphrase, session.deadline
    )
    session.prepare(force=True)
    output.say("The hub is restored. `hangar list` shows how its tenants are.")
