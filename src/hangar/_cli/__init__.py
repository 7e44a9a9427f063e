"""The `hangar` command: its table of commands, and those that span several features."""
