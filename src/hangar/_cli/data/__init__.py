"""The commands that move tenants' data."""
