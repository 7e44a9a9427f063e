"""Each tenant's journal, and what it allows: checkpoints, resets and a list of changes."""
