"""The annotation that sets a tenant's storage limit, and the condition that reports on it."""

from hangar._api import names

STORAGE_LIMIT_ANNOTATION = f"{names.HANGAR}/storage-limit"
NO_LIMIT = "none"
MIN_LIMIT = 2**20
OVER_STORAGE_LIMIT = "OverStorageLimit"
"""A tenant has this condition only while it holds."""
