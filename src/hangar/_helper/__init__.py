"""The node helper: the one part of Hangar that runs as root."""
