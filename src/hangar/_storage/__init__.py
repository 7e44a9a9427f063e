"""Where tenants keep their data: one small interface, one package per driver."""
