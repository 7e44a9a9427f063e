"""A limit on what each tenant stores, so that none can fill a datastore for the others."""
