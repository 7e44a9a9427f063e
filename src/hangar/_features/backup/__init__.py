"""Backups, their schedules, restores and clones."""
