"""Upstream's end-to-end suite: its programs, its images, and what a run of it found."""
