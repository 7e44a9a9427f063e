"""The hub that lives in a Hangar home, with the default datastore beside it."""
