"""Kamaji's annotation that asks for a Secret's certificate to be issued again."""

from hangar._api.names import ROTATE_ANNOTATION
from hangar._kube.objects import Object, annotations_of
from hangar._support import clock


def is_asked_for(secret: Object) -> bool:
    return annotations_of(secret).get(ROTATE_ANNOTATION) == ""


def stamp(secret: Object) -> Object:
    """The metadata that says when it was done."""
    if (value := annotations_of(secret).get(ROTATE_ANNOTATION)) is None:
        return {}
    return {"annotations": {ROTATE_ANNOTATION: value or clock.timestamp(clock.now())}}
