"""hangar checkpoint, reset, history and diff."""
