"""The decisions about journals and resets. Nothing here talks to anybody."""
