"""Keeping what a deletion, a migration or a restore would erase, and bringing it back."""
