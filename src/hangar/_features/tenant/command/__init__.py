"""The commands for a tenant's life."""
