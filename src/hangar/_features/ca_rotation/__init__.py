"""Replacing a tenant's CA and ServiceAccount key."""
