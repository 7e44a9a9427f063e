"""A proxy in the user's own process that makes an API fail for one client."""
