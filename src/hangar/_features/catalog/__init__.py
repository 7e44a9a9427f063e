"""Objects that the hub keeps in the tenants that a CatalogEntry selects."""
