"""Random operations and faults on real tenants, and the checks that follow them."""
