"""Hangar hosts Kubernetes control planes.

The public interface is the names below, the pytest plugin's fixtures and options, the `hangar`
command and the resources in the hub. Every module whose name starts with an underscore is private.
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from hangar._sdk.cluster import Client, Cluster
    from hangar._sdk.hub import Hub
    from hangar._sdk.tenant import Tenant
    from hangar._support.errors import BadInput, HangarError, NotFound, TimedOut

__all__ = ["BadInput", "Client", "Cluster", "HangarError", "Hub", "NotFound", "Tenant", "TimedOut"]
__version__ = "0.2.0"

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        """On first use, as every process of Hangar's imports this package."""
        if name not in __all__:
            raise AttributeError(f"module 'hangar' has no attribute {name!r}")
        in_sdk = {"Client": "cluster", "Cluster": "cluster", "Hub": "hub", "Tenant": "tenant"}
        module = f"_sdk.{in_sdk[name]}" if name in in_sdk else "_support.errors"
        return getattr(importlib.import_module(f"hangar.{module}"), name)

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
