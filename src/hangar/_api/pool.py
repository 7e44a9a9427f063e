"""Pool."""

from pydantic import ConfigDict, Field

from hangar._api import names
from hangar._api.schema import Conditions, Embedded, Int32, Model, rules


class TemplateMetadata(Model):
    labels: dict[str, str] | None = None
    annotations: dict[str, str] | None = None


class TenantTemplate(Model):
    metadata: TemplateMetadata | None = None
    spec: Embedded = Field(description="A TenantControlPlane's.")


class PoolSpec(Model):
    model_config = ConfigDict(
        json_schema_extra=rules(
            ("!(has(self.template) && has(self.source))", "give a template or a source, not both")
        )
    )

    size: Int32 = Field(ge=0, le=100, description="How many unclaimed tenants it keeps.")
    max_starting: Int32 = Field(default=2, ge=1, le=100)
    template: TenantTemplate | None = None
    source: str | None = Field(
        default=None,
        max_length=63,
        pattern=f"^{names.TENANT_NAME}$",
        description="A tenant of this namespace to clone.",
    )


class PoolStatus(Model):
    conditions: Conditions | None = None
    warm: Int32 | None = None
    starting: Int32 | None = None


class Pool(Model):
    """Keeps tenants started, for tests to claim. Deleting it leaves the claimed ones."""

    model_config = ConfigDict(
        json_schema_extra=rules(
            (
                "self.metadata.name.matches('^[a-z][-a-z0-9]{0,39}$')",
                "the name starts with a letter, and has at most 40 letters, digits and dashes",
            )
        )
    )

    spec: PoolSpec
    status: PoolStatus | None = None
