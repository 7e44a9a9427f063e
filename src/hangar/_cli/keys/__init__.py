"""Commands for encryption at rest, and for rotating keys."""
