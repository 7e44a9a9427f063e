"""Where a snapshot is kept."""

from typing import Annotated

from msgspec.structs import replace

from hangar._api.common import S3, ObjectName, RelativePath
from hangar._api.schema import Schema
from hangar._kube.model import Model

_ONE_PLACE = ("has(self.s3) != has(self.pvc)", "give one of s3 and pvc")


class Claim(Model):
    claim_name: ObjectName
    sub_path: RelativePath = ""


class Location(Model):
    """For writing, `key` or `subPath` is a directory. For reading, it is the file."""

    RULES = (_ONE_PLACE,)

    s3: S3 | None = None
    pvc: Claim | None = None

    @property
    def path(self) -> str:
        return (self.s3.key if self.s3 else self.pvc and self.pvc.sub_path) or ""

    def file_for(self, snapshot: str) -> str:
        return f"{self.path.rstrip('/')}/{snapshot}.db".lstrip("/")

    def at(self, path: str) -> "Location":
        """The same bucket or claim, with another path."""
        return Location(
            self.s3 and replace(self.s3, key=path), self.pvc and replace(self.pvc, sub_path=path)
        )

    def uri(self, path: str) -> str:
        holder = (
            f"s3://{self.s3.bucket}" if self.s3 else f"pvc://{self.pvc and self.pvc.claim_name}"
        )
        return f"{holder}/{path}"


SnapshotSource = Annotated[
    Location,
    Schema(
        _ONE_PLACE,
        (
            "has(self.s3) ? has(self.s3.key) && self.s3.key.matches('[^/]$') : "
            "has(self.pvc) && has(self.pvc.subPath) && self.pvc.subPath.matches('[^/]$')",
            "s3.key or pvc.subPath must name the snapshot's file",
        ),
    ),
]
