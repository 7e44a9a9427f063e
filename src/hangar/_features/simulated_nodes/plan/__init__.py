"""Pure: kwok and its configuration, and the Nodes."""
