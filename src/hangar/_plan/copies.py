"""What a tenant that is made from another has of it."""

from hangar._api import names
from hangar._kube.merge import without
from hangar._kube.objects import Object, annotations_of

_NOT_INHERITED = (
    *("dataStore", "dataStoreSchema", "dataStoreUsername", "dataStoreOverrides"),
    *(f"networkProfile.{f}" for f in ("address", "advertiseAddress", "allowAddressAsExternalIP")),
    *("controlPlane.ingress", "controlPlane.gateway"),
)


def portable(spec: Object) -> Object:
    """Without its address and its datastore."""
    return without(spec, _NOT_INHERITED)


def inherited_annotations(original: Object) -> dict[str, str]:
    inherited = (*names.BACKED_UP_ANNOTATIONS, names.SELECTOR_ANNOTATION)
    return {name: value for name, value in annotations_of(original).items() if name in inherited}
