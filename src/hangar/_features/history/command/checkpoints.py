"""hangar checkpoint and reset."""

import click

from hangar._client import history, output, tenants
from hangar._client.session import Session
from hangar._command import options, rewinding
from hangar._features.history.resource import Checkpoint


def _show(session: Session, key: str, form: str | None) -> None:
    found = history.checkpoints(session, key)
    if form:
        output.show_resources([session.hub.get(Checkpoint.KIND, one.key) for one in found], form)
    elif not found:
        output.say("It has no checkpoints. Leave out --list to take one.")
    else:
        rows = [
            (
                one.label,
                one.status.taken_at or one.phase,
                output.age(one.status.taken_at),
                len(one.status.nodes) or "-",
                one.spec.expires_at or "-",
            )
            for one in found
        ]
        output.show_table([("LABEL", "TAKEN", "AGE", "NODES", "EXPIRES"), *rows])


@click.command()
@options.tenant()
@click.argument("label", required=False)
@click.option("--list", "lists", is_flag=True, help="List the tenant's checkpoints instead.")
@click.option("--delete", is_flag=True, help="Delete the checkpoint LABEL instead.")
@options.output
@options.waiting
def checkpoint(key: str, label: str | None, lists: bool, delete: bool, form: str | None) -> None:
    """Mark a tenant's present state, for `hangar reset` to return to.

    With local nodes, it also holds their volumes and images. It prints the label, which is made
    of the time if you give none.
    """
    if lists and (delete or label):
        raise click.UsageError("--list takes no label, and no --delete.")
    if form and not lists:
        raise click.UsageError("-o goes with --list.")
    tenant = (session := options.session()).tenant(key)
    if lists:
        return _show(session, key, form)
    if tenants.has_nodes(session, tenant):
        session.prepare_nodes()
    if delete:
        if not label:
            raise click.UsageError("Give the label of the checkpoint to delete.")
        session.show_hub()
        history.delete_checkpoint(session, key, label)
        return output.say(f"Checkpoint {label} is {'deleted' if session.waits else 'going'}.")
    made = history.take_checkpoint(session, key, label)
    output.show(made.label)
    return output.say(f"To return to it, run: hangar reset {tenant.short_name} {made.label}")


@click.command()
@options.tenant()
@click.argument("label", required=False)
@rewinding.only_options
@options.waiting
def reset(key: str, label: str | None, only: tuple[str, ...], namespace: str | None) -> None:
    """Return a running tenant to a checkpoint, by default its latest.

    The API server keeps serving, and watches see the reset as ordinary changes.
    """
    rewinding.rewind(options.session(), key, only, namespace, label=label)
