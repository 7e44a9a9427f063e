"""Recording the requests to a tenant, and what they show about its clients."""
