"""Where a snapshot is kept."""

from typing import Annotated

from pydantic import ConfigDict, Field

from hangar._api.schema import Model, checked, rules

_Name = Annotated[str, Field(max_length=253, pattern="^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$")]
_Path = Annotated[
    str,
    Field(max_length=512, pattern=r"^[^\x00-\x1f]*$"),
    checked(
        (r"!self.matches('^/|//|(^|/)[.][.]?(/|$)')", "write a relative path, without . or ..")
    ),
]


class Reference(Model):
    name: _Name


class Bucket(Model):
    endpoint: str = Field(max_length=300, pattern=r"^(https?://)?[-.:\[\]a-zA-Z0-9]+/?$")
    bucket: str = Field(max_length=255, pattern="^[-._a-zA-Z0-9]+$")
    key: _Path | None = None
    credentials_secret_ref: Reference = Field(
        description="A Secret with AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
    )
    region: Annotated[str, Field(max_length=64, pattern="^[-_a-zA-Z0-9]*$")] | None = None
    force_path_style: bool | None = None


class Claim(Model):
    claim_name: _Name
    sub_path: _Path | None = None


class Location(Model):
    """To write to, `key` or `subPath` is a directory. To read from, it is the file."""

    model_config = ConfigDict(
        json_schema_extra=rules(("has(self.s3) != has(self.pvc)", "give one of s3 and pvc"))
    )

    s3: Bucket | None = Field(default=None, alias="s3")
    pvc: Claim | None = None

    @property
    def path(self) -> str:
        return (self.s3.key if self.s3 else self.pvc and self.pvc.sub_path) or ""

    def file_for(self, snapshot: str) -> str:
        return f"{self.path.rstrip('/')}/{snapshot}.db".lstrip("/")

    def uri(self, path: str) -> str:
        holder = (
            f"s3://{self.s3.bucket}" if self.s3 else f"pvc://{self.pvc and self.pvc.claim_name}"
        )
        return f"{holder}/{path}"


Source = Annotated[
    Location,
    checked(
        ("has(self.s3) != has(self.pvc)", "give one of s3 and pvc"),
        (
            "has(self.s3) ? has(self.s3.key) && self.s3.key.matches('[^/]$') : "
            "has(self.pvc) && has(self.pvc.subPath) && self.pvc.subPath.matches('[^/]$')",
            "s3.key or pvc.subPath must name the snapshot's file",
        ),
    ),
]
