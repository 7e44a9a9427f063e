"""What a tenant that is made from another one, or from its archive, has of it."""

from hangar._api.tenant import (
    FREEZE_ANNOTATION,
    KEY_ALGORITHM_ANNOTATION,
    RESUME_REPLICAS_ANNOTATION,
    SELECTOR_ANNOTATION,
    SLEEP_ANNOTATION,
    Tenant,
)
from hangar._features.audit.resource import RECORD_ANNOTATION
from hangar._features.history.resource import HISTORY_ANNOTATION, HISTORY_SIZE_ANNOTATION
from hangar._features.simulated_nodes.resource import SIMULATED_ANNOTATIONS
from hangar._features.storage_limit.resource import STORAGE_LIMIT_ANNOTATION
from hangar._kube.merge import without
from hangar._kube.objects import Object

BACKED_UP_ANNOTATIONS = (
    *(KEY_ALGORITHM_ANNOTATION, RESUME_REPLICAS_ANNOTATION, FREEZE_ANNOTATION, SLEEP_ANNOTATION),
    *(STORAGE_LIMIT_ANNOTATION, HISTORY_ANNOTATION, HISTORY_SIZE_ANNOTATION),
    *(RECORD_ANNOTATION, *SIMULATED_ANNOTATIONS.values()),
)
_NOT_INHERITED = (
    *("dataStore", "dataStoreSchema", "dataStoreUsername", "dataStoreOverrides"),
    *(f"networkProfile.{f}" for f in ("address", "advertiseAddress", "allowAddressAsExternalIP")),
    *("controlPlane.ingress", "controlPlane.gateway"),
)


def portable(spec: Object) -> Object:
    """Without its address and its datastore."""
    return without(spec, _NOT_INHERITED)


def inherited_annotations(original: Tenant) -> dict[str, str]:
    inherited = (*BACKED_UP_ANNOTATIONS, SELECTOR_ANNOTATION)
    return {name: value for name, value in original.annotations.items() if name in inherited}
