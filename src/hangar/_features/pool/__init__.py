"""Tenants that are started ahead of the tests that claim them."""
