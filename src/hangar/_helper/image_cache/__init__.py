"""The pull-through cache. Each node runs a mirror, and all of a home's share one directory."""
