"""Routing by path, for which the gateway ends TLS and speaks HTTP itself."""
