"""What the command line, the Python API and the pytest plugin do to a hub."""
