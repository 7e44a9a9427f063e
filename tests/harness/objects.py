"""Reading objects as the API serves them, apart from the models that are being tested."""

import base64

from hangar._kube.objects import dig


def conditions_of(resource):
    """By type, whichever generation they speak of."""
    return {condition["type"]: condition for condition in dig(resource, "status.conditions", [])}


def condition_of(resource, name):
    """The condition, unless it is missing or speaks of an older generation."""
    generation = dig(resource, "metadata.generation")
    for condition in dig(resource, "status.conditions", []):
        current = condition.get("observedGeneration", generation) == generation
        if condition["type"] == name and current:
            return dict(condition)
    return {}


def is_true(resource, condition):
    return condition_of(resource, condition).get("status") == "True"


def secret_data(secret):
    return {name: base64.b64decode(value) for name, value in dig(secret, "data", {}).items()}
