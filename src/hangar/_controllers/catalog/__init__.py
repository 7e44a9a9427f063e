"""The catalog: one controller for its entries, and one for what each tenant has of them."""
