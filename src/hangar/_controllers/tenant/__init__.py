"""The TenantControlPlane controller."""
