"""Upgrading a tenant across minor versions of Kubernetes."""
