"""How kine is run, whether beside an API server or by the manager."""

SOCKET = "kine.sock"
# Relative, as a home can be too deep for a socket's path.
ADDRESS = f"unix://{SOCKET}"
ENDPOINT = "KINE_ENDPOINT"
"""The variable with its connection string, and that one's key in the datastore-config Secret."""
TLS_FLAGS = {"ca-file": "ca.crt", "cert-file": "server.crt", "key-file": "server.key"}
