"""Hangar hosts Kubernetes control planes.

The public interface is the `hangar` command and the resources in the hub. Every module whose
name starts with an underscore is private.
"""

__version__ = "0.1.0"
