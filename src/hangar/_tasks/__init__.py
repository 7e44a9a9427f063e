"""What runs in tasks, with the rights of a namespace and not of the manager."""
