"""What exists only for as long as the process that asked for it."""
