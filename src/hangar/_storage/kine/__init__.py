"""Datastores that API servers reach through kine."""
