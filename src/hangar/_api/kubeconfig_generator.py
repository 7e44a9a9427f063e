"""KubeconfigGenerator."""

from pydantic import ConfigDict

from hangar._api.schema import Conditions, Embedded, Model, rules


class Subject(Model):
    model_config = ConfigDict(
        json_schema_extra=rules(
            (
                "has(self.stringValue) != has(self.fromDefinition)",
                "give either stringValue or fromDefinition",
            )
        )
    )

    string_value: str | None = None
    from_definition: str | None = None


class GeneratorSpec(Model):
    user: Subject
    groups: list[Subject] | None = None
    namespace_selector: Embedded | None = None
    tenant_control_plane_selector: Embedded | None = None
    control_plane_endpoint_from: str = "admin.svc"


class Failure(Model):
    resource: str
    message: str


class GeneratorStatus(Model):
    model_config = ConfigDict(json_schema_extra={"required": ["resources", "availableResources"]})

    resources: int = 0
    available_resources: int = 0
    errors: list[Failure] | None = None
    observed_generation: int | None = None
    conditions: Conditions | None = None


class KubeconfigGenerator(Model):
    """Asks for a kubeconfig for each tenant that it selects."""

    spec: GeneratorSpec | None = None
    status: GeneratorStatus | None = None
