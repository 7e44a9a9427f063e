"""Taking a tenant over from Kamaji, and giving it back."""
