"""Talking to a Kubernetes API: requests, clients, informers and the work queue."""
