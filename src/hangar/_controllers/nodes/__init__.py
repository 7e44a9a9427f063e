"""The controller of NodeSets."""
