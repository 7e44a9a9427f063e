"""What the resources that run once have in common: Backup, Restore, EtcdSnapshot, EtcdDefrag."""

from typing import Annotated, Any, Final, TypeVar, cast

from hangar._api import names
from hangar._api.schema import Int32, Schema
from hangar._kube.model import CustomResource

PENDING: Final = "Pending"
COMPLETE: Final = "Complete"
FAILED: Final = "Failed"
EXPIRED_ANNOTATION = f"{names.HANGAR}/expired"
"""A schedule sets it, to have a job's file erased and then the job deleted."""
SCHEDULED_FOR_LABEL = f"{names.HANGAR}/scheduled-for"
RUNS_ONCE = Schema(("self == oldSelf", "it runs once; create another"))
Keep = Annotated[
    Int32, Schema(minimum=1, maximum=1000, description="How many complete ones are kept.")
]
Ttl = Annotated[
    Int32 | None,
    Schema(minimum=0, description="If set, Hangar deletes it so many seconds after it finishes."),
]


class Job(CustomResource):
    """A subclass has a `status.phase`."""

    @property
    def phase(self) -> str:
        return cast(Any, self).status.phase or PENDING

    @property
    def is_finished(self) -> bool:
        return self.phase in (COMPLETE, FAILED)

    @property
    def is_expired(self) -> bool:
        return EXPIRED_ANNOTATION in self.annotations


J = TypeVar("J", bound=Job)


def by_tenant(job: Job) -> list[str]:
    """An index of the jobs that have a `spec.tenant`."""
    return [job.beside(cast(Any, job).spec.tenant)]
