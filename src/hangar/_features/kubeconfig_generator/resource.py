"""KubeconfigGenerator."""

from typing import Annotated

from msgspec import field

from hangar._api import names
from hangar._api.schema import Embedded, Schema
from hangar._kube.model import CustomResource, Model, Status
from hangar._kube.objects import Kind


class Subject(Model):
    RULES = (
        (
            "has(self.stringValue) != has(self.fromDefinition)",
            "give either stringValue or fromDefinition",
        ),
    )

    string_value: str = ""
    from_definition: str = ""


class GeneratorSpec(Model):
    user: Subject
    groups: list[Subject] = []
    namespace_selector: Embedded = {}
    tenant_control_plane_selector: Embedded = {}
    control_plane_endpoint_from: str = "admin.svc"


class GeneratorError(Model):
    resource: str
    message: str


class GeneratorStatus(Status):
    resources: Annotated[int | None, Schema(default=0)] = None
    available_resources: Annotated[int | None, Schema(default=0)] = None
    errors: list[GeneratorError] = []
    observed_generation: int = 0


class KubeconfigGenerator(CustomResource):
    """Asks for a kubeconfig for each tenant that it selects."""

    KIND = Kind(f"{names.KAMAJI}/v1alpha1", "KubeconfigGenerator", "kubeconfiggenerators", False)
    SHORT_NAMES = ("kc",)

    spec: GeneratorSpec | None = None
    status: Annotated[GeneratorStatus, Schema(required=["resources", "availableResources"])] = (
        field(default_factory=GeneratorStatus)
    )
