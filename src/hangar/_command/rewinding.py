"""What `reset` and `restore --at` share."""

from collections.abc import Sequence

import click

from hangar._client import history, output, tenants
from hangar._client.session import Session
from hangar._command.options import Command


def namespace_option(command: Command) -> Command:
    help = "The namespace of the objects, in the tenant."
    return click.option("-n", "--namespace", metavar="NAME", help=help)(command)


def only_options(command: Command) -> Command:
    return click.option(
        "--only",
        multiple=True,
        metavar="TYPE/OBJECT",
        help="Bring back just this object, or all that is in this namespace or CRD. Repeat the "
        "option for several.",
    )(namespace_option(command))


def rewind(
    session: Session,
    key: str,
    only: Sequence[str],
    namespace: str | None,
    label: str | None = None,
    at: str = "",
) -> None:
    if namespace and not only:
        raise click.UsageError(
            f"-n goes with --only. For all of it, give --only namespace/{namespace}."
        )
    selectors = [history.selector(text, namespace) for text in only]
    session.show_hub()
    if tenants.has_nodes(session, tenant := session.tenant(key)):
        session.prepare_nodes()
    reset = history.reset(session, key, label, at, selectors)
    if not session.waits:
        return output.say(f"{reset.title} is on its way.")
    status, name, prefix = reset.status, tenant.short_name, f"{tenant.name}."
    subject = ", ".join(only) or tenant.title
    moment = f"{at[:23]}Z" if at else f"checkpoint {status.checkpoint.removeprefix(prefix)}"
    output.say(f"{subject} is back at {moment}. Objects written: {status.objects}.")
    if status.changed_again:
        output.say(
            f"Controllers or clients have gone on to change {', '.join(status.changed_again)}."
        )
    if undo := status.undo_checkpoint.removeprefix(prefix):
        scope = "".join(f" --only {text}" for text in only) + f" -n {namespace}" * bool(namespace)
        output.say(f"To undo this, run: hangar reset {name} {undo}{scope}")
    return None
