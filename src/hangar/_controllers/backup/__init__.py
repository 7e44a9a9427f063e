"""Backups, their schedules, and restores."""
