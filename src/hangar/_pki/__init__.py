"""Keys, certificates and certificate authorities."""
