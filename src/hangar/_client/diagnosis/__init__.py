"""Finding out why something is not ready, and collecting the evidence."""
