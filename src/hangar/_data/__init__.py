"""Data on the move: snapshots, archives and copies."""
