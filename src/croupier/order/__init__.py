"""Seeds, orders and the dealing of positions to ranks: indices only, never data."""
