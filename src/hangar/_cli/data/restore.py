"""hangar restore."""

from pathlib import Path
from typing import Any

import click

from hangar._api import names
from hangar._cli import options
from hangar._cli.data import vetting
from hangar._cli.data.backup import require_hub
from hangar._cli.data.filling import carry_out, new_tenant
from hangar._cli.data.places import Place, place_options
from hangar._cli.keys import encrypt, providers
from hangar._client import output
from hangar._client.session import Session
from hangar._kube.objects import SECRET, Object, secret_data
from hangar._support.errors import BadInput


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
    manifest = vetting.verified(place)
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
        new = new_tenant(session, key, manifest.spec, kept, datastore)
        encrypted = vetting.encryption_in(manifest, credentials)
        extras = vetting.extras(new["spec"])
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
    return carry_out(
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
