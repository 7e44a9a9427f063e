"""hangar backup, restore and clone."""
