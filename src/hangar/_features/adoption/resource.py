"""Adoption has no kind of its own. Kamaji's pause annotation says whose a tenant is."""

from hangar._api import names
from hangar._kube.model import Model

CHECK_ANNOTATION = f"{names.HANGAR}/adoption-check"
"""Empty, it asks for a dry run. The answer replaces it, as the status is still Kamaji's."""


class CheckResult(Model):
    effects: list[str] = []
    obstacle: str = ""
