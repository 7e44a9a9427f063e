"""Stopping an idle tenant until its next connection."""
