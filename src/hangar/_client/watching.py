"""Waiting for any objects of any server."""

import queue
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from hangar._client import kinds, waiting
from hangar._client.diagnosis.causes import is_hopeless
from hangar._client.goals import Goal
from hangar._client.session import Session
from hangar._client.targets import Connect, Reference
from hangar._kube import readiness
from hangar._kube.objects import Object, is_deleting
from hangar._kube.verbs import ApiError, Unreachable
from hangar._support.errors import BadInput, HangarError, NotReady, Stalled, TimedOut


class _Observation(NamedTuple):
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
        news: queue.SimpleQueue[tuple[Reference, _Observation | Exception]] = queue.SimpleQueue()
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
                    reference, observation = news.get(timeout=max(deadline - time.monotonic(), 0))
                except queue.Empty:
                    break
                if isinstance(observation, Exception):
                    raise observation
                if told.get(reference) != observation.text:
                    told[reference] = pending[reference] = observation.text
                    say(f"{reference}: {observation.text}")
                if observation.met:
                    results[reference] = observation.found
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
        self,
        reference: Reference,
        put: Callable[[tuple[Reference, _Observation | Exception]], None],
    ) -> None:
        since = None
        try:
            for observation in self._observations(reference):
                patience = observation.gives_up_after
                since = None if patience is None else since or time.monotonic()
                if since and patience is not None and time.monotonic() - since >= patience:
                    raise HangarError(f"Waiting for {reference} is in vain: {observation.text}")
                put((reference, observation))
                if observation.met or self._over.is_set():
                    return
        except Exception as error:  # noqa: BLE001 - The waiting thread raises it.
            put((reference, error))

    def _observations(self, reference: Reference) -> Iterator[_Observation]:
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
                        yield _Observation(f"the server has no type {reference.type} yet")
                    while kind:
                        namespace = (reference.namespace or client.namespace) * kind.namespaced
                        for found in client.follow_all(kind, namespace, **selectors):
                            yield self._judge(found, selected=not reference.name)
            except NotReady as absence:
                patience = waiting.STALL_SECONDS if isinstance(absence, Stalled) else None
                yield _Observation(str(absence), gives_up_after=patience)
            except Unreachable:
                yield _Observation("the server does not answer")
            except ApiError as error:
                kind = None if error.code == 404 else kind
                yield from self._after_refusal(reference, error)
            time.sleep(0.1)

    def _after_refusal(self, reference: Reference, error: ApiError) -> Iterator[_Observation]:
        if error.code == 400:
            raise BadInput(f"Cannot look for {reference}: {error}. Correct it.") from error
        if error.code == 404:  # Its CRD has gone, and so have its objects.
            yield self._judge([])
        elif error.code != 410:
            # A server that is starting refuses everybody until it has read its roles.
            refused = error.code in (401, 403, 405)
            yield _Observation(str(error), gives_up_after=5 if refused else None)

    def _judge(self, found: Sequence[Object], *, selected: bool = False) -> _Observation:
        if selected and not self._goal.absence:  # Such as the old pods of a rollout.
            found = [resource for resource in found if not is_deleting(resource)]
        if not found:
            absence = self._goal.absence
            return _Observation("it is gone" if absence else "it does not exist yet", absence)
        observations = [self._judge_one(resource) for resource in found]
        if len(found) == 1:
            return observations[0]
        behind = [observation for observation in observations if not observation.met]
        if not behind:
            return _Observation(f"all {len(found)} are as asked", True, found)
        worst = min(behind, key=lambda observation: observation.gives_up_after is None)
        name = worst.found[0]["metadata"]["name"]
        return worst._replace(text=f"{len(behind)} of {len(found)} to go; {name}: {worst.text}")

    def _judge_one(self, resource: Object) -> _Observation:
        met, text = self._goal.judge(resource)
        if met and self._in_hub and readiness.state(resource).met:
            if not waiting.runs(self._session, kinds.typed(resource)):
                return _Observation("its processes are starting", found=[resource])
        elif not met and not self._goal.absence and (end := readiness.failure(resource)):
            return _Observation(end, found=[resource], gives_up_after=0)
        elif not met and (stall := readiness.stall(resource)):
            matters = is_deleting(resource) or not self._goal.absence
            if matters and (not self._in_hub or is_hopeless(self._session, resource)):
                return _Observation(stall, found=[resource], gives_up_after=waiting.STALL_SECONDS)
        return _Observation(text, met, [resource])
