"""Reading kind's cluster files."""
