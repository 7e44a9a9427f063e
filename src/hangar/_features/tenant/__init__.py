"""A tenant's control plane. Other features add to it through steps."""
