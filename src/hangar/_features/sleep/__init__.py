"""Freezing, and later stopping, an idle tenant until its next connection."""
