"""What every listing does before it draws its table."""

from hangar._client import output
from hangar._client.session import Session
from hangar._kube.blocking import parsed
from hangar._kube.model import R


def listed(
    session: Session, model: type[R], form: str | None, if_none: str, namespace: str = ""
) -> list[R]:
    """The objects for a table. It is empty if `-o` has had them printed, or if there are none."""
    items = list(session.hub.items(model.KIND, namespace))
    if form:
        output.show_resources(items, form)
    elif not items:
        output.say(if_none)
    return [] if form else [parsed(model, item) for item in items]
