"""The programs that a NodeSet can run in its tenant."""
