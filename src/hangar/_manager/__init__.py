"""The process that runs the controllers."""
