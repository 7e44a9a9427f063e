"""Waiting for any objects of any server."""

import queue
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from hangar._client import waiting
from hangar._client.goals import Goal
from hangar._client.session import Session
from hangar._client.targets import Connect, Reference
from hangar._kube import readiness
from hangar._kube.objects import Object, is_deleting
from hangar._kube.verbs import ApiError, Unreachable
from hangar._support.errors import BadInput, HangarError, NotReady, Stalled, TimedOut


class _Sighting(NamedTuple):
    text: str
    met: bool = False
    found: Sequence[Object] = ()
    gives_up_after: float | None = None
    """The seconds for which this may last, if waiting does not cure it."""


class Wait:
    def __init__(self, session: Session, connect: Connect, goal: Goal, *, in_hub: bool) -> None:
        self._session = session
        self._connect = connect
        self._goal = goal
        self._in_hub = in_hub
        self._over = threading.Event()

    def run(self, references: Sequence[Reference], say: Callable[[str], None]) -> list[Object]:
        """Until each has met the goal, at some time. Returns the objects as they were then."""
        news: queue.SimpleQueue[tuple[Reference, _Sighting | Exception]] = queue.SimpleQueue()
        pending = dict.fromkeys(references, "the server does not answer")
        results: dict[Reference, Sequence[Object]] = dict.fromkeys(references, ())
        told: dict[Reference, str] = {}
        for reference in pending:
            threading.Thread(target=self._relay, args=(reference, news.put), daemon=True).start()
        # With no time at all, each is still looked at once.
        first_look = time.monotonic() + 2
        try:
            while pending:
                deadline = max(self._session.deadline, first_look * bool(pending.keys() - told))
                try:
                    reference, sighting = news.get(timeout=max(deadline - time.monotonic(), 0))
                except queue.Empty:
                    break
                if isinstance(sighting, Exception):
                    raise sighting
                if told.get(reference) != sighting.text:
                    told[reference] = pending[reference] = sighting.text
                    say(f"{reference}: {sighting.text}")
                if sighting.met:
                    results[reference] = sighting.found
                    del pending[reference]
                elif time.monotonic() > deadline:
                    break
        finally:
            self._over.set()
        if pending:
            states = "; ".join(f"{name}: {text.rstrip('.')}" for name, text in pending.items())
            raise TimedOut(f"After {self._session.timeout:g} s, {states}.")
        return [resource for found in results.values() for resource in found]

    def _relay(
        self, reference: Reference, put: Callable[[tuple[Reference, _Sighting | Exception]], None]
    ) -> None:
        since = None
        try:
            for sighting in self._sightings(reference):
                patience = sighting.gives_up_after
                since = None if patience is None else since or time.monotonic()
                if since and patience is not None and time.monotonic() - since >= patience:
                    raise HangarError(f"Waiting for {reference} is in vain: {sighting.text}")
                put((reference, sighting))
                if sighting.met or self._over.is_set():
                    return
        except Exception as error:  # noqa: BLE001 - The waiting thread raises it.
            put((reference, error))

    def _sightings(self, reference: Reference) -> Iterator[_Sighting]:
        selectors = (
            {"fieldSelector": f"metadata.name={reference.name}"}
            if reference.name
            else {"labelSelector": reference.selector}
        )
        kind = None
        while True:
            try:
                with self._connect() as client:
                    if not (kind := kind or reference.kind_in(client)):
                        yield _Sighting(f"the server has no type {reference.type} yet")
                    while kind:
                        namespace = (reference.namespace or client.namespace) * kind.namespaced
                        for found in client.follow_all(kind, namespace, **selectors):
                            yield self._judge(found, selected=not reference.name)
            except NotReady as absence:
                patience = waiting.STALL_SECONDS if isinstance(absence, Stalled) else None
                yield _Sighting(str(absence), gives_up_after=patience)
            except Unreachable:
                yield _Sighting("the server does not answer")
            except ApiError as error:
                if error.code == 400:
                    raise BadInput(f"Cannot look for {reference}: {error}. Correct it.") from error
                if error.code == 404 and kind:  # Its CRD has gone, and so have its objects.
                    kind = None
                    yield self._judge([])
                elif error.code != 410:
                    # A server that is starting refuses everybody until it has read its roles.
                    refused = error.code in (401, 403, 405)
                    yield _Sighting(str(error), gives_up_after=5 if refused else None)
            time.sleep(0.1)

    def _judge(self, found: Sequence[Object], *, selected: bool = False) -> _Sighting:
        if selected and not self._goal.absence:  # Such as the old pods of a rollout.
            found = [resource for resource in found if not is_deleting(resource)]
        if not found:
            absence = self._goal.absence
            return _Sighting("it is gone" if absence else "it does not exist yet", absence)
        sightings = [self._judge_one(resource) for resource in found]
        if len(found) == 1:
            return sightings[0]
        behind = [sighting for sighting in sightings if not sighting.met]
        if not behind:
            return _Sighting(f"all {len(found)} are as asked", True, found)
        worst = min(behind, key=lambda sighting: sighting.gives_up_after is None)
        name = worst.found[0]["metadata"]["name"]
        return worst._replace(text=f"{len(behind)} of {len(found)} to go; {name}: {worst.text}")

    def _judge_one(self, resource: Object) -> _Sighting:
        met, text = self._goal.judge(resource)
        if met and self._in_hub and readiness.state(resource).met:
            if not waiting.runs(self._session, resource):
                return _Sighting("its processes are starting", found=[resource])
        elif not met and not self._goal.absence and (end := readiness.failure(resource)):
            return _Sighting(end, found=[resource], gives_up_after=0)
        elif not met and (stall := readiness.stall(resource)):
            matters = is_deleting(resource) or not self._goal.absence
            if matters and (not self._in_hub or waiting.is_hopeless(self._session, resource)):
                return _Sighting(stall, found=[resource], gives_up_after=waiting.STALL_SECONDS)
        return _Sighting(text, met, [resource])
