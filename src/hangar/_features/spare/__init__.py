"""A control plane that is started ahead of need, and becomes the next new tenant."""
