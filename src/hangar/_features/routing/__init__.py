"""Reaching every tenant through the gateway's one port."""
