"""Encryption at rest: the keys, their rotation, and what a replica needs for them."""
