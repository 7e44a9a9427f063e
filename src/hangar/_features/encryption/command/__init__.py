"""hangar encrypt, decrypt and kms-plugin."""
