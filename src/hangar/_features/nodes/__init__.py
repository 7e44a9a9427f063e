"""Real nodes on the hub's machine."""
