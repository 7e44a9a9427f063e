"""Enforcing a tenant's NetworkPolicies on its local nodes."""
