"""Finding, fetching and caching the binaries that Hangar runs."""
