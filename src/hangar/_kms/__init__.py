"""The KMS v2 protocol, Hangar's own plugin, and values as API servers encrypt them."""
