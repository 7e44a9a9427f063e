"""Checkpoints, resets and queries, for the commands and the Python API."""

import re
import secrets
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from hangar._api import names
from hangar._client import jobs, waiting
from hangar._client.session import Session
from hangar._features.history.resource import (
    CHECKPOINT_FINALIZER,
    Checkpoint,
    CheckpointSpec,
    HistoryQuery,
    HistoryQuerySpec,
    HistoryQueryStatus,
    Reset,
    ResetSpec,
    Selector,
)
from hangar._kube.model import ObjectMeta
from hangar._support import clock, moments
from hangar._support.errors import BadInput, NotFound

_RESET_KEPT_SECONDS = 60


def checked_label(text: str) -> str:
    label = str(text).lower()
    if (
        not re.fullmatch(f"{names.NAMESPACE_NAME}([.]{names.NAMESPACE_NAME})*", label[:101])
        or label[100:]
    ):
        raise BadInput(
            f"{str(text)[:110]!r} cannot label a checkpoint. Write at most 100 letters, digits, "
            "and inner dashes or dots."
        )
    return label


def selector(text: str, namespace: str | None, *, needs_name: bool = True) -> Selector:
    found = re.fullmatch(r"([A-Za-z][-.A-Za-z0-9]{0,300})(?:/([^/\s]{1,253}))?", text)
    if not found or (needs_name and not found[2]):
        raise BadInput(f"{text[:100]!r} names no object. Write TYPE/NAME, such as deployment/web.")
    return Selector(found[1], found[2] or "", namespace or "")


def checkpoints(session: Session, key: str) -> list[Checkpoint]:
    """The oldest comes first."""
    namespace, _, name = key.partition("/")
    own = [one for one in session.hub.read_all(Checkpoint, namespace) if one.spec.tenant == name]
    return sorted(own, key=lambda one: (not one.status.taken_at, one.status.taken_at))


def take_checkpoint(session: Session, key: str, label: str | None) -> Checkpoint:
    name = (
        checked_label(label)
        if label is not None
        else f"{clock.now():%Y%m%d-%H%M%S}-{secrets.token_hex(2)}"
    )
    if moments.is_meant(name):
        raise BadInput(f"The label {name} would be read as a time. Choose another.")
    taken = BadInput(
        f"Tenant {names.short(key)} has a checkpoint {name}. Choose another label, or first run "
        f"`hangar checkpoint {names.short(key)} {name} --delete`."
    )
    if label is not None and session.hub.read(Checkpoint, f"{key}.{name}"):
        raise taken
    metadata = ObjectMeta.of(f"{key}.{name}", finalizers=[CHECKPOINT_FINALIZER])
    made = jobs.submit(session, Checkpoint(metadata, CheckpointSpec(key.partition("/")[2])))
    if session.waits and (made := jobs.finished(session, made)).status.existed:
        raise taken
    return made


def delete_checkpoint(session: Session, key: str, label: str) -> None:
    known, wanted = checkpoints(session, key), checked_label(label)
    if not (found := next((one for one in known if wanted in (one.label, one.name)), None)):
        others = ", ".join(one.label for one in known[-20:]) or "none"
        raise NotFound(f"Tenant {names.short(key)} has no checkpoint {wanted}. It has: {others}.")
    session.hub.remove(found)
    if session.waits:
        waiting.until_deleted(session, found)


def reset(
    session: Session,
    key: str,
    label: str | None = None,
    at: str = "",
    only: Sequence[Selector] = (),
) -> Reset:
    checkpoint = "" if label is None else checked_label(label)
    spec = ResetSpec(key.partition("/")[2], checkpoint, at, list(only), _RESET_KEPT_SECONDS)
    metadata = ObjectMeta.of(f"{key}-{secrets.token_hex(4)}", generate_name=f"{spec.tenant}-")
    made = jobs.submit(session, Reset(metadata, spec))
    return jobs.finished(session, made) if session.waits else made


def pages(session: Session, key: str, spec: HistoryQuerySpec) -> Iterator[HistoryQueryStatus]:
    while True:
        query = jobs.submit(
            session, HistoryQuery(ObjectMeta.of(f"{key}-{secrets.token_hex(4)}"), spec)
        )
        try:
            status = jobs.finished(session, query).status
        finally:
            session.hub.remove(query)
        yield status
        if not status.continue_:
            return
        spec, session = replace(spec, continue_=status.continue_), session.renewed()
