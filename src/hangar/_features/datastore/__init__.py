"""DataStores, and tenants' accounts in them."""
