"""Types that several resources have."""

from typing import Annotated, Any, Literal

from msgspec import UNSET, field

from hangar._api.schema import Schema
from hangar._kube.model import Model

ObjectName = Annotated[str, Schema(maxLength=253, pattern="^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$")]
RelativePath = Annotated[
    str,
    Schema(
        (r"!self.matches('^/|//|(^|/)[.][.]?(/|$)')", "write a relative path, without . or .."),
        maxLength=512,
        pattern=r"^[^\x00-\x1f]*$",
    ),
]
S3_KEYS = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")


class Reference(Model):
    name: ObjectName


class Metadata(Model):
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}


class S3(Model):
    endpoint: Annotated[str, Schema(maxLength=300, pattern=r"^(https?://)?[-.:\[\]a-zA-Z0-9]+/?$")]
    bucket: Annotated[str, Schema(maxLength=255, pattern="^[-._a-zA-Z0-9]+$")]
    credentials_secret_ref: Annotated[
        Reference,
        Schema(
            description="A Secret with AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and, if they are "
            "temporary, AWS_SESSION_TOKEN."
        ),
    ]
    key: RelativePath | None = None
    region: Annotated[str, Schema(maxLength=64, pattern="^[-_a-zA-Z0-9]*$")] | None = None
    force_path_style: bool | None = None


class JsonPatch(Model):
    op: Literal["add", "remove", "replace", "move", "copy", "test"]
    path: str
    from_: str | None = field(default=None, name="from")
    value: Any = UNSET
