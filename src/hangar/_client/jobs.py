"""Submitting a resource that runs once, and waiting for its end."""

from hangar._api.job import FAILED, J
from hangar._client import waiting
from hangar._client.session import Session, refusals
from hangar._kube.verbs import ApiError
from hangar._support.errors import BadInput, HangarError


def submit(session: Session, job: J) -> J:
    try:
        with refusals(f"The {job.KIND.name}", "Correct that."):
            return session.hub.write(job)
    except ApiError as error:
        if error.code != 404:
            raise
        advice = "Upgrade its chart." if session.external_hub else "Run `hangar up`."
        raise HangarError(
            f"The hub does not have the kind {job.KIND.name} yet. {advice}"
        ) from error


def finished(session: Session, job: J) -> J:
    """One that has failed has changed nothing, and is removed."""
    job = waiting.until(session, type(job), job.key, lambda one: one.is_finished, heed_stalls=True)
    if job.phase == FAILED:
        session.hub.remove(job)
        raise BadInput(job.message)
    return job
