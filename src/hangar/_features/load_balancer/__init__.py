"""Addresses for the Services of type LoadBalancer in a tenant with local nodes."""
