"""Moving a tenant's data to another DataStore."""
