"""The process that forwards each tenant's endpoint to its ready replicas."""
